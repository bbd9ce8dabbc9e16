// Gives a rollout its rewards, from rules, commands and reward models.
#pragma once

#include "rewards/rules.h"
#include "train/methods/rollout.h"

namespace drover {

class Judges {
 public:
  // Starts the commands, on each rank that leads its replies. Keeps the reference.
  explicit Judges(const LoadedModel& policy);

  // `index` is its place in `trl.rewards`. Keeps the reference.
  void add_model(size_t index, const LoadedModel& model) { models_[index] = &model; }

  // All ranks call it, and all throw StepFailure if a reward fails on one.
  void judge(Rollout& rollout) const;

 private:
  void apply_rules(Rollout& rollout) const;
  void apply_model(size_t index, Rollout& rollout) const;

  const LoadedModel& policy_;
  const std::vector<RewardConfig>& rewards_;
  // Each reward has one of these two.
  std::vector<std::unique_ptr<RewardRule>> rules_;
  std::vector<const LoadedModel*> models_;
};

}  // namespace drover
