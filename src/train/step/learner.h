// Runs a rank's micro-batches through a model: forward alone, or as an update. All ranks make each call.
#pragma once

#include "base/error.h"
#include "train/losses/router_metrics.h"
#include "train/step/rank_batches.h"

namespace drover::train {

// A step cannot go on. Every rank throws it at the same point, so the run can still be saved.
class StepFailure : public RunError {
 public:
  // `remedy` has no final full stop, and `problem` loses its own.
  StepFailure(const std::string& problem, std::string remedy)
      : RunError(problem.substr(0, problem.find_last_not_of('.') + 1)), remedy_(std::move(remedy)) {}

  const std::string& remedy() const { return remedy_; }

 private:
  std::string remedy_;
};

constexpr const char* divergence_remedy = "Lower `learning_rate` or add a warm-up, and check the data";

// Dropout is off.
void run_forward(const LoadedModel& model, const RankBatches& own, engine::LossFunction& loss_function);

// For every rank's targets, in the order of the sequences: log-probabilities, or what a scalar head gives.
std::vector<float> score_targets(const LoadedModel& model, const RankBatches& own, double temperature = 1);

// A model that is trained.
class Learner {
 public:
  struct Gradient {
    double norm = 0;  // Before clipping.
    std::optional<RouterMetrics> routers;
    double balancing_loss = 0;  // With its coefficient.
  };

  explicit Learner(LoadedModel& model) : model_(model), optimizer_(model.make_optimizer()) {}

  // Of `loss_function` and the routers' balancing loss.
  Gradient find_gradient(const RankBatches& own, const std::optional<model::DropoutSeed>& dropout,
                         engine::LossFunction& loss_function) const;
  // Throws StepFailure unless both are finite, or a lower loss scale may help. `update` is "Step 3" or the like.
  void require_usable(const std::string& update, double loss, const Gradient& gradient) const;
  // `update` counts from 1 through the run. A gradient that has overflowed is dropped.
  void apply(const Gradient& gradient, int64_t update, double learning_rate);

 private:
  LoadedModel& model_;
  Optimizer optimizer_;
};

}  // namespace drover::train
