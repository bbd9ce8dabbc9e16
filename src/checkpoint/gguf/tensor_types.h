// Which of ggml's types each tensor has in a file of some type. They are those that llama-quantize would choose.
#pragma once

#include <ggml.h>

#include "checkpoint/gguf/file.h"

namespace drover::checkpoint::gguf {

std::vector<ggml_type> tensor_types(const std::vector<Tensor>& tensors, FileType type);

}  // namespace drover::checkpoint::gguf
