#include "params/lisa.h"

#include <fmt/format.h>

#include "base/random.h"

namespace drover::params {

void check_lisa(const config::Config& config, const ParameterTable& table) {
  if (const int64_t blocks = table.block_units().count; config.lisa_n_layers > blocks) {
    throw InputError(config.place_of("lisa_n_layers"),
                     fmt::format("`lisa_n_layers` is above the model's {} blocks", blocks), "Lower it");
  }
}

std::set<int64_t> frozen_units(const config::Config& config, const ParameterTable& table, int64_t update) {
  if (!config.lisa_n_layers) return {};
  const Range blocks = table.block_units();
  const auto draw = static_cast<uint64_t>((update - 1) / config.lisa_step_interval.value());
  const std::vector<int64_t> order = RandomStream(config.seed, "lisa", {draw}).permutation(blocks.count);
  std::set<int64_t> frozen;
  for (int64_t index = *config.lisa_n_layers; index < blocks.count; ++index) frozen.insert(blocks.first + order[index]);
  return frozen;
}

const std::vector<int64_t>& UnitUpdates::through(int64_t update) {
  while (counted_ < update) {
    const std::set<int64_t> frozen = frozen_units(config_, table_, ++counted_);
    for (int64_t unit = 0; unit < std::ssize(counts_); ++unit) counts_[unit] += frozen.contains(unit) ? 0 : 1;
  }
  return counts_;
}

}  // namespace drover::params
