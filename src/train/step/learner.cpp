#include "train/step/learner.h"

#include <fmt/format.h>

#include <cmath>

#include "base/log.h"
#include "train/losses/balancing.h"
#include "train/losses/target_scores.h"

namespace drover::train {

void run_forward(const LoadedModel& model, const RankBatches& own, engine::LossFunction& loss_function) {
  model.engine().run(plan::planned_evaluation(model.shard(), model.choices(), std::ssize(own.batches)), own.batches,
                     std::nullopt, loss_function);
}

std::vector<float> score_targets(const LoadedModel& model, const RankBatches& own, double temperature) {
  TargetScores scores(model.decoder(), own.targets, temperature);
  run_forward(model, own, scores);
  return scores.over_ranks();
}

Learner::Gradient Learner::find_gradient(const RankBatches& own, const std::optional<model::DropoutSeed>& dropout,
                                         engine::LossFunction& loss_function) const {
  const comm::Group& world = model_.decoder().ranks().world;
  WithBalancing balanced(loss_function, model_.decoder(), own.tokens);
  model_.engine().run(plan::planned_training(model_.shard(), model_.choices(), std::ssize(own.batches)), own.batches,
                      dropout, balanced);
  model_.job().now_doing("updating the weights");
  Gradient gradient{std::sqrt(world.sum({optimizer_.sum_of_squares()}).front()), balanced.metrics()};
  if (gradient.routers) gradient.balancing_loss = balanced.coefficient() * gradient.routers->aux_loss;
  return gradient;
}

void Learner::require_usable(const std::string& update, double loss, const Gradient& gradient) const {
  if (std::isfinite(gradient.norm) ? std::isfinite(loss) : model_.loss_scale().can_shrink()) return;
  throw StepFailure(fmt::format("{} is not finite, with the loss {} and the gradient norm {}, and was not applied",
                                update, loss, gradient.norm),
                    divergence_remedy);
}

void Learner::apply(const Gradient& gradient, int64_t update, double learning_rate) {
  const bool has_overflowed = !std::isfinite(gradient.norm);
  if (has_overflowed) {
    optimizer_.discard_gradients();
    log_note(fmt::format("update {} is skipped, since fp16 overflowed at the loss scale {}", update,
                         model_.loss_scale().value()));
  } else {
    optimizer_.update(update - model_.loss_scale().skipped_updates(), learning_rate, gradient.norm);
  }
  model_.count_update(has_overflowed);
}

}  // namespace drover::train
