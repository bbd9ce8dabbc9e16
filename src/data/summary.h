// What `preprocess` reports of the training data.
#pragma once

#include <array>
#include <string>

#include "data/samples.h"
#include "data/tally.h"

namespace drover::data {

class DataSummary {
 public:
  explicit DataSummary(const config::Config& config) : config_(config) {}

  void add(const SampleSet& samples, int64_t sequences);
  void add(const Tally& tally) { tally_.add(tally); }
  std::string text(int64_t steps) const;

 private:
  const config::Config& config_;
  Tally tally_;
  int64_t samples_ = 0;
  int64_t tokens_ = 0;
  int64_t targets_ = 0;
  int64_t sequences_ = 0;
  int64_t overhang_ = 0;                 // The tokens by which pairs are longer than a sequence.
  std::array<int64_t, 32> by_length_{};  // Entry b counts lengths above 2^(b-1), up to 2^b.
};

}  // namespace drover::data
