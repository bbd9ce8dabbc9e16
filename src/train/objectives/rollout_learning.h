// What GRPO and PPO share: a step samples completions, has them scored, and then learns from them.
#pragma once

#include <cmath>
#include <deque>

#include "train/objectives/objective.h"
#include "train/objectives/reward_functions.h"

namespace drover::train {

class RolloutLearning : public Objective {
 public:
  explicit RolloutLearning(const ObjectiveInputs& inputs);

  void identify(checkpoint::RunIdentity& identity) const override;
  void load() override;
  void write_state(const fs::path& folder) const override;
  StepMetrics take_step(int64_t step, const data::StepSequences& sequences, double learning_rate) final;
  // Gives each prompt one completion. The loss is the negated reward, so that lower is better as elsewhere.
  Measured measure(const data::SampleSet& samples, std::span<const data::Sequence> sequences) final;
  double loss_of(const Means& means) const final { return means["unrewarded"] == 1 ? NAN : means["loss"]; }

 protected:
  // What a step's updates add up to.
  struct Tally {
    StepMetrics metrics;
    Means means;

    // `loss` leaves out the balancing loss.
    void add_update(const RankBatches& own, const Learner::Gradient& gradient, double loss);
  };

  virtual void learn(int64_t step, const Rollout& rollout, double learning_rate, Tally& tally) = 0;

  // For each completion token, its log-probability or its value.
  std::vector<float> score(const LoadedModel& model, const Rollout& rollout) const;
  // For messages. `update` counts from 0 within the step.
  static std::string name_update(int64_t step, int64_t update);

  const config::TrlConfig& trl_;
  const LoadedModel* reference_ = nullptr;       // Null without a KL term.
  std::map<std::string, LoadedModel*> trained_;  // Auxiliary models, by their folders in a checkpoint.

 private:
  std::deque<checkpoint::Checkpoint> resumed_parts_;
  std::deque<LoadedModel> auxiliary_models_;
  RewardFunctions reward_functions_;
};

}  // namespace drover::train
