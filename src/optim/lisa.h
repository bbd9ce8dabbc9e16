// LISA trains a few blocks at a time. Which ones follows from the seed and the update's number, so it has no state.
#pragma once

#include <set>

#include "config/config.h"

namespace drover {

// Units are numbered as in the parameter table, and updates from 1. Without LISA, none rests.
std::set<int64_t> resting_units(const Config& config, int64_t units, int64_t update);

// How many of the updates up to this one each unit has had, which is what Adam corrects its moments by.
std::vector<int64_t> updates_of_units(const Config& config, int64_t units, int64_t update);

}  // namespace drover
