// Gives a rollout its scores, from rules, commands, Python functions and reward models.
#pragma once

#include "train/objectives/toolbox.h"
#include "train/rewards/python_rewards.h"
#include "train/setup/auxiliary_models.h"

namespace drover::train {

// All ranks make each call.
class RewardFunctions {
 public:
  // Starts the commands, on each rank that leads its replies, and Python on the first. Keeps the references.
  RewardFunctions(const LoadedModel& policy, Toolbox* tools, const std::vector<config::RewardConfig>& rewards);

  // Keeps the reference to `model`.
  void add_model(const AuxiliaryModel& auxiliary, const LoadedModel& model) {
    models_[auxiliary.reward] = {&model, auxiliary.text_tokens};
  }

  // Has all but the models score a made-up completion of the first prompt, and throws InputError if one fails. A
  // function gets a whole `group` of them. It needs no weights.
  void try_out(const data::SampleSet& prompts, int64_t group, const TrainerState& state) const;

  // Throws StepFailure on all ranks if a reward fails on one.
  void score(Rollout& rollout, const TrainerState& state) const;

 private:
  struct Scorer {
    const LoadedModel* model = nullptr;
    int64_t text_tokens = 0;
  };

  bool has_environments() const { return !policy_.run_config().trl.environment_factory.empty(); }
  void apply_rules(Rollout& rollout) const;
  void apply_function(size_t index, Rollout& rollout, const TrainerState& state) const;
  void apply_model(size_t index, Rollout& rollout) const;
  void apply_all_but_models(Rollout& rollout, const TrainerState& state) const;

  const LoadedModel& policy_;
  Toolbox* tools_;  // Null without any.
  const std::vector<config::RewardConfig>& rewards_;
  // For each reward, where it is of that kind.
  std::vector<std::unique_ptr<RewardRule>> rules_;
  std::vector<Scorer> models_;
  std::optional<PythonRewards> python_;
};

}  // namespace drover::train
