// Gives a rollout its rewards, from rules, commands and reward models.
#pragma once

#include "methods/rollout.h"
#include "rewards/rules.h"
#include "run/companions.h"

namespace drover {

class Judges {
 public:
  // Starts the commands, on each rank that leads its replies. Keeps the reference.
  explicit Judges(const LoadedModel& policy);

  // Keeps the reference to `model`.
  void add_model(const Companion& companion, const LoadedModel& model) {
    models_[companion.reward] = {&model, companion.text_tokens};
  }

  // All ranks call it, and all throw StepFailure if a reward fails on one.
  void judge(Rollout& rollout) const;

 private:
  struct Scorer {
    const LoadedModel* model = nullptr;
    int64_t text_tokens = 0;
  };

  void apply_rules(Rollout& rollout) const;
  void apply_model(size_t index, Rollout& rollout) const;

  const LoadedModel& policy_;
  const std::vector<RewardConfig>& rewards_;
  // Each reward has one of these two.
  std::vector<std::unique_ptr<RewardRule>> rules_;
  std::vector<Scorer> models_;
};

}  // namespace drover
