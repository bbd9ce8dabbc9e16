// Gives a rollout its rewards, from rules, commands and reward models.
#pragma once

#include "train/objectives/rollout.h"
#include "train/rewards/rules.h"
#include "train/setup/auxiliary_models.h"

namespace drover::train {

class RewardFunctions {
 public:
  // Starts the commands, on each rank that leads its replies. Keeps the reference.
  explicit RewardFunctions(const LoadedModel& policy);

  // Keeps the reference to `model`.
  void add_model(const AuxiliaryModel& auxiliary, const LoadedModel& model) {
    models_[auxiliary.reward] = {&model, auxiliary.text_tokens};
  }

  // All ranks call it, and all throw StepFailure if a reward fails on one.
  void score(Rollout& rollout) const;

 private:
  struct Scorer {
    const LoadedModel* model = nullptr;
    int64_t text_tokens = 0;
  };

  void apply_rules(Rollout& rollout) const;
  void apply_model(size_t index, Rollout& rollout) const;

  const LoadedModel& policy_;
  const std::vector<config::RewardConfig>& rewards_;
  // Each reward has one of these two.
  std::vector<std::unique_ptr<RewardRule>> rules_;
  std::vector<Scorer> models_;
};

}  // namespace drover::train
