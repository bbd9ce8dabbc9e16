// What GRPO and PPO share: a step samples completions, has them judged, and then learns from them.
#pragma once

#include <cmath>
#include <deque>

#include "methods/judges.h"
#include "methods/method.h"

namespace drover {

class RolloutLearning : public Method {
 public:
  explicit RolloutLearning(const MethodInputs& inputs);

  void identify(RunIdentity& identity) const override;
  void load() override;
  void write_state(const fs::path& folder) const override;
  StepMetrics take_step(int64_t step, const StepRows& rows, double rate) final;
  // Gives each prompt one completion. The loss is the negated reward, so that lower is better as elsewhere.
  Measured measure(const SampleSet& samples, std::span<const Row> rows) final;
  double loss_of(const Means& means) const final { return means["unrewarded"] == 1 ? NAN : means["loss"]; }

 protected:
  // What a step's updates add up to.
  struct Tally {
    StepMetrics metrics;
    Means means;

    // `loss` leaves out the balancing loss.
    void add_update(const RankBatches& own, const Learner::Gradient& gradient, double loss);
  };

  virtual void learn(int64_t step, const Rollout& rollout, double rate, Tally& tally) = 0;

  // For each completion token, its log-probability or its value.
  std::vector<float> score(const LoadedModel& model, const Rollout& rollout) const;
  // For messages. `update` counts from 0 within the step.
  static std::string name_update(int64_t step, int64_t update);

  const TrlConfig& trl_;
  const LoadedModel* reference_ = nullptr;  // Null without a KL term.
  LoadedModel* value_ = nullptr;            // PPO's, in training.

 private:
  std::optional<Checkpoint> resumed_value_;
  std::deque<LoadedModel> companions_;
  Judges judges_;
};

}  // namespace drover
