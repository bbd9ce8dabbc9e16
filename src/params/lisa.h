// LISA trains a few blocks at a time. Which ones follows from the seed and the update's number, so it has no state.
#pragma once

#include <set>

#include "config/config.h"
#include "params/parameter_table.h"

namespace drover::params {

// Throws InputError if LISA's settings do not suit the model.
void check_lisa(const config::Config& config, const ParameterTable& table);

// Updates count from 1. Without LISA, no unit is frozen.
std::set<int64_t> frozen_units(const config::Config& config, const ParameterTable& table, int64_t update);

// How many updates each unit has had, which is what Adam corrects its moments by.
class UnitUpdates {
 public:
  // Keeps the references.
  UnitUpdates(const config::Config& config, const ParameterTable& table)
      : config_(config), table_(table), counts_(table.units()) {}

  // Up to and with `update`, which never falls from call to call.
  const std::vector<int64_t>& through(int64_t update);

 private:
  const config::Config& config_;
  const ParameterTable& table_;
  std::vector<int64_t> counts_;
  int64_t counted_ = 0;
};

}  // namespace drover::params
