// A way of training: the models that it needs, and what a step and an evaluation do with them. The loop, the data, the
// checkpoints and the layouts are the same for all. Every rank makes each call.
#pragma once

#include "data/training_sequences.h"
#include "train/objectives/eval_metrics.h"
#include "train/step/learner.h"

namespace drover::train {

// All of it outlives the objective.
struct ObjectiveInputs {
  PreparedRun& run;
  const comm::Job& job;
  const plan::Fit& fit;
  const data::TrainingSequences* sequences = nullptr;  // Null for a run that only evaluates.
  const checkpoint::Checkpoint* resumed = nullptr;
  const config::Config* reference = nullptr;  // Of a run that only evaluates preferences. Null: the model is its own.
  data::FeatureCache* features = nullptr;     // Of a frozen vision tower, in training.
};

struct Measured {
  Means means;
  int64_t targets = 0;
};

class Objective {
 public:
  // Checks the files' headers and takes the memory.
  explicit Objective(const ObjectiveInputs& inputs);
  virtual ~Objective() = default;

  const LoadedModel& model() const { return model_; }  // The one that the run is for.

  // Adds what a resume must find unchanged, and is known only now.
  virtual void identify(checkpoint::RunIdentity& identity) const;
  virtual void load();
  virtual void write_state(const fs::path& folder) const { model_.write_state(folder); }

  // Leaves out of the metrics what the loop knows. Throws StepFailure.
  virtual StepMetrics take_step(int64_t step, const data::StepSequences& sequences, double learning_rate) = 0;

  // An evaluation measures this many sequences at a time.
  virtual int64_t sequences_per_round() const { return config_.global_batch_size; }
  virtual Measured measure(const data::SampleSet& samples, std::span<const data::Sequence> sequences) = 0;
  virtual double loss_of(const Means& means) const { return means["loss"]; }
  virtual NamedMetrics extra_metrics_of(const Means& means) const { return means.beside_loss(); }
  void score_answers(Evaluation& evaluation) const {
    if (eval_metrics_) eval_metrics_->add_to(evaluation, trainer_state());
  }

  void count_step() { ++steps_done_; }

 protected:
  // A whole step of one update, for an objective that has `means()`.
  template <typename Loss>
  StepMetrics update(int64_t step, const RankBatches& own, const std::optional<model::DropoutSeed>& dropout, Loss& loss,
                     double learning_rate, Means means = {}) {
    const Learner::Gradient gradient = learner_->find_gradient(own, dropout, loss);
    means.add(loss.means());
    StepMetrics metrics = metrics_of(own, gradient, means);
    learner_->require_usable("Step " + std::to_string(step), metrics.loss, gradient);
    learner_->apply(gradient, step, learning_rate);
    return metrics;
  }

  TrainerState trainer_state() const;

  const config::Config& config_;
  LoadedModel model_;
  std::optional<Learner> learner_;  // Unset for a run that only evaluates.
  std::unique_ptr<Toolbox> tools_;  // Null for a run without any.

 private:
  StepMetrics metrics_of(const RankBatches& own, const Learner::Gradient& gradient, const Means& means) const;

  const data::TrainingSequences* sequences_;
  int64_t steps_done_;
  std::optional<EvalMetrics> eval_metrics_;
};

// Whether the objective compares pairs or labelled replies with a reference model's scores.
bool has_reference(const config::ObjectiveConfig& config);

// The one that the config asks for.
std::unique_ptr<Objective> make_objective(const ObjectiveInputs& inputs);

std::unique_ptr<Objective> make_sft(const ObjectiveInputs& inputs);
std::unique_ptr<Objective> make_preference_learning(const ObjectiveInputs& inputs);
std::unique_ptr<Objective> make_distillation(const ObjectiveInputs& inputs);
std::unique_ptr<Objective> make_grpo(const ObjectiveInputs& inputs);
std::unique_ptr<Objective> make_ppo(const ObjectiveInputs& inputs);

}  // namespace drover::train
