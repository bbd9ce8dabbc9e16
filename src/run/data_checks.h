// A run's data, checked against its model.
#pragma once

#include "checkpoint/blueprint.h"
#include "checkpoint/initial_weights.h"
#include "checkpoint/manifest.h"
#include "comm/job.h"
#include "data/micro_batch.h"
#include "data/prepare.h"
#include "run/companions.h"

namespace drover {

// It admits all of the tokenizer's ids, also those for which the embedding has yet to grow.
DataContext data_context(const Blueprint& blueprint);
int64_t longest_sample(const PreparedData& data);  // Of the training and the evaluation data.

// Prepares the config's data. A sample longer than the model's positions is an InputError where they are learned, and
// otherwise a warning.
PreparedData prepare_data_for(const Blueprint& blueprint);

// The texts that PPO mixes into its updates.
struct MixedInTexts {
  Config config;  // As if they were a run's, whose steps are those updates.
  SampleSet samples;
};

// A config's models and data, which one rank of each host downloads and tokenizes.
struct PreparedRun {
  enum class Data { wanted, left_out };  // With the tokenizers.

  // The embedding grows if the data has a token without a row, or if it had grown in the checkpoint that is `resumed`.
  PreparedRun(const Config& config, const Job& job, Purpose purpose, Data wanted = Data::wanted,
              const Checkpoint* resumed = nullptr);

  std::optional<Blueprint> blueprint;  // Always set.
  Companions companions;
  PreparedData data;
  std::optional<MixedInTexts> mixed_in;
};

}  // namespace drover
