#include "optim/lisa.h"

#include "base/random.h"

namespace drover {

std::set<int64_t> resting_units(const Config& config, int64_t units, int64_t update) {
  if (!config.lisa_n_layers) return {};
  const auto draw = static_cast<uint64_t>((update - 1) / config.lisa_step_interval.value());
  const std::vector<int64_t> blocks = RandomStream(config.seed, "lisa", {draw}).permutation(units - 2);
  std::set<int64_t> resting;
  for (int64_t index = *config.lisa_n_layers; index < std::ssize(blocks); ++index) resting.insert(blocks[index] + 1);
  return resting;
}

const std::vector<int64_t>& UnitUpdates::through(const Config& config, int64_t update) {
  while (counted_ < update) {
    const std::set<int64_t> resting = resting_units(config, std::ssize(counts_), ++counted_);
    for (int64_t unit = 0; unit < std::ssize(counts_); ++unit) counts_[unit] += resting.contains(unit) ? 0 : 1;
  }
  return counts_;
}

}  // namespace drover
