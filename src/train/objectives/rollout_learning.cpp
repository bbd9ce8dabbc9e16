#include "train/objectives/rollout_learning.h"

#include <fmt/format.h>

#include "train/losses/advantages.h"
#include "train/setup/identity.h"

namespace drover::train {

RolloutLearning::RolloutLearning(const ObjectiveInputs& inputs)
    : Objective(inputs), trl_(config_.trl), reward_functions_(model_, tools_.get(), trl_.rewards) {
  for (AuxiliaryModel& auxiliary : inputs.run.auxiliary_models) {
    if (auxiliary.role == ModelRole::metric) continue;
    LoadedModel::Auxiliary sharing{.main = &model_, .name = auxiliary.name()};
    if (auxiliary.weight_owner)
      sharing.weight_owner = *auxiliary.weight_owner == 0 ? &model_ : &auxiliary_models_[*auxiliary.weight_owner - 1];
    const bool trains = auxiliary.is_trained();
    const checkpoint::Checkpoint* resumed = nullptr;
    if (trains && inputs.resumed != nullptr)
      resumed = &resumed_parts_.emplace_back(inputs.resumed->part(auxiliary.checkpoint_folder));
    LoadedModel& model = auxiliary_models_.emplace_back(
        *auxiliary.source, inputs.job, trains ? LoadedModel::Use::training : LoadedModel::Use::inference, inputs.fit,
        resumed, sharing);
    if (auxiliary.role == ModelRole::reference) reference_ = &model;
    if (auxiliary.role == ModelRole::reward) reward_functions_.add_model(auxiliary, model);
    if (trains) trained_[auxiliary.checkpoint_folder] = &model;
  }
  const data::PreparedData& data = inputs.run.data;
  const bool trains = inputs.sequences != nullptr;
  reward_functions_.try_out(trains ? data.train : data.evaluation.front().samples,
                            trains ? trl_.num_generations.value() : 1, trainer_state());
}

void RolloutLearning::identify(checkpoint::RunIdentity& identity) const {
  Objective::identify(identity);
  if (reference_ != nullptr) identity.parts[reference_part] = reference_->initial_weights().fingerprint(false);
}

void RolloutLearning::load() {
  Objective::load();
  for (LoadedModel& model : auxiliary_models_) model.load();
}

void RolloutLearning::write_state(const fs::path& folder) const {
  Objective::write_state(folder);
  for (const auto& [name, model] : trained_) {
    if (model_.job().world().leads()) make_folders(folder / name);
    model->write_state(folder / name);
  }
}

StepMetrics RolloutLearning::take_step(int64_t step, const data::StepSequences& sequences, double learning_rate) {
  Rollout rollout =
      sample_rollout(model_, tools_.get(), sequences.samples, sequences.sequences, trl_.num_generations.value(), step);
  reward_functions_.score(rollout, trainer_state());
  Tally tally{.means = rollout.means(trl_)};
  tally.means.add("reward_std", Spread(rollout.rewards()).deviation);
  learn(step, rollout, learning_rate, tally);

  StepMetrics& metrics = tally.metrics;
  metrics.loss = tally.means["loss"];
  metrics.grad_norm = tally.means.take("grad_norm");
  metrics.tokens = rollout.sequences.samples.tokens() + std::ssize(rollout.replies);
  metrics.trained_tokens = rollout.tokens();
  metrics.extra_metrics = tally.means.beside_loss();
  metrics.completions = rollout.lines(trl_, step);
  return metrics;
}

Measured RolloutLearning::measure(const data::SampleSet& samples, std::span<const data::Sequence> sequences) {
  Rollout rollout = sample_rollout(model_, tools_.get(), samples, sequences, 1, std::nullopt);
  reward_functions_.score(rollout, trainer_state());
  Measured measured{rollout.means(trl_), rollout.tokens()};
  for (const std::optional<double>& reward : rollout.rewards()) {
    if (reward) measured.means.add("loss", -*reward);
  }
  return measured;
}

void RolloutLearning::Tally::add_update(const RankBatches& own, const Learner::Gradient& gradient, double loss) {
  means.add("loss", loss + gradient.balancing_loss);
  means.add("grad_norm", gradient.norm);
  metrics.flops += own.training_flops;
  metrics.routers = gradient.routers;
}

std::vector<float> RolloutLearning::score(const LoadedModel& model, const Rollout& rollout) const {
  return score_targets(
      model,
      split_among_ranks(model, rollout.sequences.samples, rollout.sequences.sequences, data::Purpose::evaluation),
      trl_.temperature.value());
}

std::string RolloutLearning::name_update(int64_t step, int64_t update) {
  if (update == 0) return fmt::format("Step {}", step);
  return fmt::format("Update {} of step {}, whose earlier ones are in the weights,", update + 1, step);
}

}  // namespace drover::train
