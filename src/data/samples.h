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

  int64_t targets() const;  // The tokens that count in the loss.
};

class SampleSet {
 public:
  int64_t size() const { return static_cast<int64_t>(origins_.size()); }
  int64_t length(int64_t index) const { return starts_[index + 1] - starts_[index]; }
  int64_t tokens() const { return starts_.back(); }
  int64_t targets() const { return targets_; }
  Sample operator[](int64_t index) const;  // Valid until the next add().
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
  int64_t targets_ = 0;
};

}  // namespace drover
