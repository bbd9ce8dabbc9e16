// The last stage of a tokenizer: the special tokens that go around a text.
#pragma once

#include <vector>

#include "data/tokenizer/setting.h"
#include "data/tokenizer/tokenizer.h"

namespace drover::data::tokenizing {

struct PostProcessor {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

PostProcessor read_post_processor(const Setting& setting, int64_t vocabulary_size);

}  // namespace drover::data::tokenizing
