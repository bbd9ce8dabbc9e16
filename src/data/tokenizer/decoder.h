// The way back from tokens to text.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/tokenizer/setting.h"

namespace drover::data::tokenizing {

class Decoder {
 public:
  using Tokens = std::vector<std::string>;
  using Step = std::function<void(Tokens&)>;

  explicit Decoder(const Setting& setting);

  std::string decode(Tokens tokens) const;

 private:
  std::vector<Step> steps_;
  std::string separator_;
};

// transformers' clean_up_tokenization: no space before some punctuation and English contractions.
std::string cleaned_up(std::string text);

}  // namespace drover::data::tokenizing
