#include "train/objectives/objective.h"

#include "train/setup/identity.h"

namespace drover::train {

Objective::Objective(const ObjectiveInputs& inputs)
    : config_(inputs.run.source->config()),
      model_(*inputs.run.source, inputs.job,
             inputs.sequences != nullptr ? LoadedModel::Use::training : LoadedModel::Use::inference, inputs.fit,
             inputs.resumed, {}, inputs.features),
      sequences_(inputs.sequences),
      steps_done_(inputs.resumed != nullptr ? inputs.resumed->manifest.state.step : 0) {
  if (inputs.sequences != nullptr) learner_.emplace(model_);
  if (config_.trl.uses_tools()) tools_ = std::make_unique<Toolbox>(model_);
  if (inputs.run.data.questions.size() > 0)
    eval_metrics_.emplace(model_, tools_.get(), inputs.run, inputs.fit, trainer_state());
}

void Objective::load() {
  model_.load();
  if (eval_metrics_) eval_metrics_->load();
}

TrainerState Objective::trainer_state() const {
  if (sequences_ == nullptr) return {};
  return {steps_done_, sequences_->steps(),
          static_cast<double>(steps_done_) / static_cast<double>(sequences_->steps_per_epoch())};
}

void Objective::identify(checkpoint::RunIdentity& identity) const {
  identity.parts[frozen_weights_part] = model_.initial_weights().fingerprint(true);
}

StepMetrics Objective::metrics_of(const RankBatches& own, const Learner::Gradient& gradient, const Means& means) const {
  return {.loss = loss_of(means) + gradient.balancing_loss,
          .grad_norm = gradient.norm,
          .tokens = own.tokens,
          .trained_tokens = own.targets,
          .flops = own.training_flops,
          .routers = gradient.routers,
          .extra_metrics = extra_metrics_of(means)};
}

std::unique_ptr<Objective> make_objective(const ObjectiveInputs& inputs) {
  const config::Config& config = inputs.run.source->config();
  if (config.teacher_model) return make_distillation(inputs);
  if (config.has_rewards()) return (config.rl == config::RlKind::grpo ? make_grpo : make_ppo)(inputs);
  return (config.data_kind() == config::DataKind::texts ? make_sft : make_preference_learning)(inputs);
}

}  // namespace drover::train
