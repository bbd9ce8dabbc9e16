// The tokenizer, the chat template and the stop tokens, as llama.cpp's keys.
#pragma once

#include "checkpoint/gguf/conversion.h"

namespace drover::checkpoint::gguf {

// The model must have a tokenizer. Returns the token that llama.cpp will put before each text, or nothing.
std::string convert_vocabulary(Conversion& conversion);

}  // namespace drover::checkpoint::gguf
