// LISA trains a few blocks at a time. Which ones follows from the seed and the update's number, so it has no state.
#pragma once

#include <set>

#include "config/config.h"

namespace drover {

// Units are numbered as in the parameter table, and updates from 1. Without LISA, none rests.
std::set<int64_t> resting_units(const Config& config, int64_t units, int64_t update);

// How many updates each unit has had, which is what Adam corrects its moments by.
class UnitUpdates {
 public:
  explicit UnitUpdates(int64_t units) : counts_(units) {}

  // Up to and with `update`, which never falls from call to call.
  const std::vector<int64_t>& through(const Config& config, int64_t update);

 private:
  std::vector<int64_t> counts_;
  int64_t counted_ = 0;
};

}  // namespace drover
