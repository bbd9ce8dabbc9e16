// A run's data, checked against its model.
#pragma once

#include "checkpoint/loading/initial_weights.h"
#include "checkpoint/loading/model_source.h"
#include "checkpoint/manifest.h"
#include "comm/job.h"
#include "data/micro_batch.h"
#include "data/prepare.h"
#include "train/setup/ppo.h"

namespace drover::train {

// It admits all of the tokenizer's ids, also those for which the embedding has yet to grow.
data::DataContext data_context(const checkpoint::ModelSource& source);
int64_t longest_sample(const data::PreparedData& data);  // Of the training and the evaluation data.
// Of the samples that the model is to continue. Tools lengthen them by an amount that only Python knows.
int64_t longest_prompt(const config::Config& config, const data::PreparedData& data);

// Prepares the config's data. A sample longer than the model's positions is an InputError where they are learned, and
// otherwise a warning.
data::PreparedData prepare_data_for(const checkpoint::ModelSource& source);

// A config's models and data, which one rank of each host downloads and tokenizes.
struct PreparedRun {
  enum class Data { wanted, left_out };  // With the tokenizers.

  // The embedding grows if the data has a token without a row, or if it had grown in the checkpoint that is
  // `resumed`.
  PreparedRun(const config::Config& config, const comm::Job& job, data::Purpose purpose, Data wanted = Data::wanted,
              const checkpoint::Checkpoint* resumed = nullptr);

  std::optional<checkpoint::ModelSource> source;  // Always set.
  AuxiliaryModels auxiliary_models;
  data::PreparedData data;
  std::optional<MixedInTexts> mixed_in;
};

}  // namespace drover::train
