// Tokenized samples, each with the file and line that it came from.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/tokenizer.h"

namespace drover {

constexpr TokenId not_trained = -100;

struct Sample {
  std::span<const TokenId> ids;
  std::span<const TokenId> labels;  // Unshifted: the id, or not_trained. The first is never a target.
  Place place;
};

class SampleSet {
 public:
  int64_t size() const { return static_cast<int64_t>(origins_.size()); }
  int64_t length(int64_t index) const { return starts_[index + 1] - starts_[index]; }
  Sample operator[](int64_t index) const;
  void add(const Sample& sample);

 private:
  struct Origin {
    int64_t file;
    int64_t line;
  };

  std::vector<TokenId> ids_;
  std::vector<TokenId> labels_;
  std::vector<int64_t> starts_ = {0};
  std::vector<Origin> origins_;
  std::vector<std::string> files_;
};

}  // namespace drover
