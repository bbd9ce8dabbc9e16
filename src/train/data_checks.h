// A run's data, checked against its model.
#pragma once

#include "checkpoint/blueprint.h"
#include "data/batch_plan.h"
#include "data/prepare.h"
#include "store/store.h"

namespace drover {

// Prepares the config's data. A sample longer than the model's positions is an InputError where they are learned, and
// otherwise a warning.
PreparedData prepare_data_for(const Blueprint& blueprint);

// The rows and steps of `plan` in one line.
std::string describe_batches(const BatchPlan& plan, const Config& config);

// Warns of the tokens in `samples` whose embedding is new or blank, and frozen.
void warn_of_untrainable_tokens(const Blueprint& blueprint, const Store& store, const SampleSet& samples);

}  // namespace drover
