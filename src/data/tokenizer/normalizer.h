// The first stage of a tokenizer: rewriting text before it is split.
#pragma once

#include <functional>
#include <vector>

#include "data/tokenizer/aligned_text.h"
#include "data/tokenizer/setting.h"

namespace drover::data::tokenizing {

class Normalizer {
 public:
  using Step = std::function<void(AlignedText&)>;

  explicit Normalizer(const Setting& setting);

  AlignedText normalize(std::string_view input, Span part) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace drover::data::tokenizing
