#include "methods/method.h"

#include "run/identity.h"

namespace drover {

Method::Method(const MethodInputs& inputs)
    : config_(inputs.run.blueprint->config()),
      model_(*inputs.run.blueprint, inputs.job,
             inputs.rows != nullptr ? LoadedModel::Use::training : LoadedModel::Use::inference, inputs.fit,
             inputs.resumed) {
  if (inputs.rows != nullptr) learner_.emplace(model_);
}

void Method::identify(RunIdentity& identity) const {
  identity.parts[frozen_weights_part] = model_.initial_weights().fingerprint(true);
}

StepMetrics Method::metrics_of(const RankBatches& own, const Learner::Gradient& gradient, const Means& means) const {
  return {.loss = loss_of(means) + gradient.balancing_loss,
          .grad_norm = gradient.norm,
          .tokens = own.tokens,
          .trained_tokens = own.targets,
          .flops = own.training_flops,
          .routers = gradient.routers,
          .figures = figures_of(means)};
}

std::unique_ptr<Method> make_method(const MethodInputs& inputs) {
  const Config& config = inputs.run.blueprint->config();
  if (config.has_rollouts()) return (config.rl == RlKind::grpo ? make_grpo : make_ppo)(inputs);
  return (config.data_kind() == DataKind::texts ? make_language_modelling : make_preference_learning)(inputs);
}

}  // namespace drover
