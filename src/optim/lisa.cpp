#include "optim/lisa.h"

#include <algorithm>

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

std::vector<int64_t> updates_of_units(const Config& config, int64_t units, int64_t update) {
  std::vector<int64_t> counts(units, update);
  const int64_t interval = std::min(update, config.lisa_step_interval.value_or(update));
  for (int64_t first = 1; first <= update; first += interval) {
    for (const int64_t unit : resting_units(config, units, first))
      counts[unit] -= std::min(interval, update - first + 1);
  }
  return counts;
}

}  // namespace drover
