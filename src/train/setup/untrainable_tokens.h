// Tokens that a run's data has, and that its frozen embedding or head cannot learn.
#pragma once

#include "checkpoint/loading/initial_weights.h"
#include "checkpoint/loading/model_source.h"
#include "data/samples.h"

namespace drover::train {

// Warns of those in `samples` whose rows are new, blank or were never trained. Without `weights`, it goes by what the
// model's other files show.
void warn_of_untrainable_tokens(const checkpoint::ModelSource& source, const checkpoint::InitialWeights* weights,
                                const data::SampleSet& samples);

}  // namespace drover::train
