// What PPO prepares beside the policy and its prompts. train/objectives/ppo.cpp trains with them.
#pragma once

#include "data/prepare.h"
#include "train/setup/auxiliary_models.h"

namespace drover::train {

void add_value_model(const checkpoint::ModelSource& policy, checkpoint::ModelSource::Text text,
                     AuxiliaryModels& auxiliary_models);

// The texts of `trl.ptx_datasets`, which PPO mixes into its updates.
struct MixedInTexts {
  config::Config config;  // As if they were a run's, whose steps are those updates.
  data::SampleSet samples;
};

// Nothing unless `trl.ptx_coef` asks for them.
std::optional<MixedInTexts> prepare_mixed_in(const data::DataContext& policy);

}  // namespace drover::train
