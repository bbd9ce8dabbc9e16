// A new DoRA adapter starts from the lengths of its layers' rows, so that it changes nothing at first.
#pragma once

#include "checkpoint/loading/initial_weights.h"

namespace drover::checkpoint {

// Does nothing for other adapters. `table` is the whole model's, and `shard` says which magnitudes this rank needs.
void start_from_row_lengths(const params::ParameterTable& table, const params::ParameterTable& shard,
                            InitialWeights& weights);

}  // namespace drover::checkpoint
