// A run's data, checked against its model.
#pragma once

#include "checkpoint/blueprint.h"
#include "checkpoint/initial_weights.h"
#include "comm/job.h"
#include "data/prepare.h"

namespace drover {

DataContext data_context(const Blueprint& blueprint);

// Prepares the config's data. A sample longer than the model's positions is an InputError where they are learned, and
// otherwise a warning.
PreparedData prepare_data_for(const Blueprint& blueprint);

// A config's model and data, which one rank of each host downloads and tokenizes.
struct PreparedRun {
  PreparedRun(const Config& config, const Job& job);

  std::optional<Blueprint> blueprint;  // Always set.
  PreparedData data;
};

// Warns of the tokens in `samples` whose embedding is new or blank, and frozen.
void warn_of_untrainable_tokens(const Blueprint& blueprint, const InitialWeights& weights, const SampleSet& samples);

}  // namespace drover
