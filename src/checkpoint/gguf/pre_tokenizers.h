// llama.cpp knows a fixed set of ways to cut text into words, each by a name.
#pragma once

#include <string>

#include "base/json_fwd.h"

namespace drover::checkpoint::gguf {

struct PreTokenizerMatch {
  std::string name;
  bool is_exact = false;  // Otherwise it is only the nearest.
};

// `pipeline` is a byte-level tokenizer.json. Equal patterns are spelt in many ways, so it goes by what they do to a
// text.
PreTokenizerMatch match_pre_tokenizer(const Json& pipeline);

}  // namespace drover::checkpoint::gguf
