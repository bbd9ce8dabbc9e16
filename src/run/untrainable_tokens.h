// Tokens that a run's data has, and that its frozen embedding or head cannot learn.
#pragma once

#include "checkpoint/blueprint.h"
#include "checkpoint/initial_weights.h"
#include "data/samples.h"

namespace drover {

// Warns of those in `samples` whose rows are new, blank or were never trained. Without `weights`, it goes by what the
// model's other files show.
void warn_of_untrainable_tokens(const Blueprint& blueprint, const InitialWeights* weights, const SampleSet& samples);

}  // namespace drover
