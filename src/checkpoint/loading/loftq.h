// LoftQ starts a new adapter from the leading singular vectors of what rounding took from its layers.
#pragma once

#include "checkpoint/loading/initial_weights.h"
#include "comm/group.h"

namespace drover::checkpoint {

// Does nothing for other adapters. All ranks call it, and share the work. `table` is the whole model's.
void start_from_rounding_errors(const params::ParameterTable& table, const comm::Group& world, InitialWeights& weights);

}  // namespace drover::checkpoint
