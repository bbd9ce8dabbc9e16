// A way of training: the models that it needs, and what a step and an evaluation do with them. The loop, the data, the
// checkpoints and the layouts are the same for all. Every rank makes each call.
#pragma once

#include "data/training_rows.h"
#include "report/metrics.h"
#include "run/data_checks.h"
#include "run/passes.h"

namespace drover {

// All of it outlives the method.
struct MethodInputs {
  PreparedRun& run;
  const Job& job;
  const Fit& fit;
  const TrainingRows* rows = nullptr;  // Null for a run that only evaluates.
  const Checkpoint* resumed = nullptr;
  const Config* reference = nullptr;  // Of a run that only evaluates preferences. Null: the model is its own.
};

struct Measured {
  Means means;
  int64_t targets = 0;
};

class Method {
 public:
  // Checks the files' headers and takes the memory.
  explicit Method(const MethodInputs& inputs);
  virtual ~Method() = default;

  const LoadedModel& model() const { return model_; }  // The one that the run is for.

  // Adds what a resume must find unchanged, and is known only now.
  virtual void identify(RunIdentity& identity) const;
  virtual void load() { model_.load(); }
  virtual void write_state(const fs::path& folder) const { model_.write_state(folder); }

  // Leaves out of the metrics what the loop knows. Throws StepFailure.
  virtual StepMetrics take_step(int64_t step, const StepRows& rows, double rate) = 0;

  // An evaluation measures this many rows at a time.
  virtual int64_t rows_per_round() const { return config_.global_batch_size; }
  virtual Measured measure(const SampleSet& samples, std::span<const Row> rows) = 0;
  virtual double loss_of(const Means& means) const { return means["loss"]; }
  virtual Figures figures_of(const Means& means) const { return means.beside_loss(); }

 protected:
  // A whole step of one update, for an objective that has `means()`.
  template <typename Loss>
  StepMetrics update(int64_t step, const RankBatches& own, const std::optional<DropoutSeed>& dropout, Loss& loss,
                     double rate, Means means = {}) {
    const Learner::Gradient gradient = learner_->find_gradient(own, dropout, loss);
    means.add(loss.means());
    StepMetrics metrics = metrics_of(own, gradient, means);
    learner_->require_usable("Step " + std::to_string(step), metrics.loss, gradient);
    learner_->apply(gradient, step, rate);
    return metrics;
  }

  const Config& config_;
  LoadedModel model_;
  std::optional<Learner> learner_;  // Unset for a run that only evaluates.

 private:
  StepMetrics metrics_of(const RankBatches& own, const Learner::Gradient& gradient, const Means& means) const;
};

// Whether the objective compares pairs or labelled replies with a reference model's scores.
bool has_reference(const Config& config);

// The one that the config asks for.
std::unique_ptr<Method> make_method(const MethodInputs& inputs);

std::unique_ptr<Method> make_language_modelling(const MethodInputs& inputs);
std::unique_ptr<Method> make_preference_learning(const MethodInputs& inputs);
std::unique_ptr<Method> make_grpo(const MethodInputs& inputs);
std::unique_ptr<Method> make_ppo(const MethodInputs& inputs);

}  // namespace drover
