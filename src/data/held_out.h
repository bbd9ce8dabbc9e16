// Which samples `val_set_size` holds out for evaluation.
#pragma once

#include <vector>

#include "config/config.h"
#include "data/samples.h"

namespace drover::data {

// A flag for each sample. Throws InputError if none would be left to train on.
std::vector<bool> choose_held_out(const SampleSet& all, const config::Config& config);

}  // namespace drover::data
