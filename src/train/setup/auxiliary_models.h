// The models that GRPO, PPO, distillation and `eval_metrics` need beside the policy, before any weight is read.
#pragma once

#include <deque>

#include "checkpoint/loading/model_source.h"

namespace drover::train {

enum class ModelRole { reference, reward, value, metric, teacher };

struct AuxiliaryModel {
  ModelRole role = ModelRole::reference;
  size_t reward = 0;                              // A reward model's place in `trl.rewards`, or in `eval_metrics`.
  config::Config config;                          // The run's, changed to describe this model.
  std::optional<checkpoint::ModelSource> source;  // Always set.
  std::optional<size_t>
      weight_owner;  // Of the frozen weights that it shares: 0 is the policy, and auxiliary models follow.

  std::string checkpoint_folder;  // Within a checkpoint, if it is trained.
  int64_t text_tokens = 0;        // The most that a reward model reads of a prompt and its completion.

  bool is_trained() const { return !checkpoint_folder.empty(); }
  std::string name() const;
};

// They never move, since model sources refer to their configs.
using AuxiliaryModels = std::deque<AuxiliaryModel>;

// A run that only evaluates needs only the reward models and the teacher. That and those of `eval_metrics` come last,
// and share no weights.
AuxiliaryModels find_auxiliary_models(const checkpoint::ModelSource& policy, bool trains,
                                      checkpoint::ModelSource::Text text = checkpoint::ModelSource::Text::wanted);

// `name` is a model's folder or Hub id, or an adapter's folder. Of the run's settings, those of the policy's own
// weights, tokens and routers do not carry over.
config::Config auxiliary_config(const std::string& name, const Place& place, const config::Config& run);
// A model that scores may meet any token, since it reads what the policy writes.
AuxiliaryModel& add_auxiliary_model(AuxiliaryModels& auxiliary_models, ModelRole role, config::Config config,
                                    checkpoint::ModelSource::Text text,
                                    checkpoint::ModelSource::Rows rows = checkpoint::ModelSource::Rows::for_all_tokens);

// `config` without its adapter.
config::Config without_adapter(config::Config config);

}  // namespace drover::train
