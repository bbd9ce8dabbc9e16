#include "methods/rollout_learning.h"

#include <fmt/format.h>

#include "objectives/advantages.h"
#include "run/identity.h"

namespace drover {
namespace {

constexpr const char* value_folder_name = "value";

}  // namespace

RolloutLearning::RolloutLearning(const MethodInputs& inputs) : Method(inputs), trl_(config_.trl), judges_(model_) {
  if (inputs.resumed != nullptr) resumed_value_ = inputs.resumed->part(value_folder_name);
  for (Companion& companion : inputs.run.companions) {
    LoadedModel::Company company{.main = &model_, .name = companion.name()};
    if (companion.lender) company.lender = *companion.lender == 0 ? &model_ : &companions_[*companion.lender - 1];
    const bool trains = companion.is_trained();
    LoadedModel& model = companions_.emplace_back(
        *companion.blueprint, inputs.job, trains ? LoadedModel::Use::training : LoadedModel::Use::inference, inputs.fit,
        trains && resumed_value_ ? &*resumed_value_ : nullptr, company);
    if (companion.duty == Companion::Duty::reference) reference_ = &model;
    if (companion.duty == Companion::Duty::reward) judges_.add_model(companion, model);
    if (companion.duty == Companion::Duty::value) value_ = &model;
  }
}

void RolloutLearning::identify(RunIdentity& identity) const {
  Method::identify(identity);
  if (reference_ != nullptr) identity.parts[reference_part] = reference_->initial_weights().fingerprint(false);
  if (value_ == nullptr) return;
  identity.parts[value_model_part] =
      trained_fingerprint(value_->blueprint().table()) + value_->initial_weights().fingerprint(true);
}

void RolloutLearning::load() {
  Method::load();
  for (LoadedModel& model : companions_) model.load();
}

void RolloutLearning::write_state(const fs::path& folder) const {
  Method::write_state(folder);
  if (value_ == nullptr) return;
  if (model_.job().world().leads()) make_folders(folder / value_folder_name);
  value_->write_state(folder / value_folder_name);
}

StepMetrics RolloutLearning::take_step(int64_t step, const StepRows& rows, double rate) {
  Rollout rollout = sample_rollout(model_, rows.samples, rows.rows, trl_.num_generations.value(), step);
  judges_.judge(rollout);
  Tally tally{.means = rollout.means(trl_)};
  tally.means.add("reward_std", Spread(rollout.rewards()).deviation);
  learn(step, rollout, rate, tally);

  StepMetrics& metrics = tally.metrics;
  metrics.loss = tally.means["loss"];
  metrics.grad_norm = tally.means.take("grad_norm");
  metrics.tokens = rollout.rows.samples.tokens() + std::ssize(rollout.replies);
  metrics.trained_tokens = rollout.tokens();
  metrics.figures = tally.means.beside_loss();
  metrics.completions = rollout.lines(trl_, step);
  return metrics;
}

Measured RolloutLearning::measure(const SampleSet& samples, std::span<const Row> rows) {
  Rollout rollout = sample_rollout(model_, samples, rows, 1, std::nullopt);
  judges_.judge(rollout);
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
  return score_targets(model, share_rows(model, rollout.rows.samples, rollout.rows.rows, Purpose::evaluation),
                       trl_.temperature.value());
}

std::string RolloutLearning::name_update(int64_t step, int64_t update) {
  if (update == 0) return fmt::format("Step {}", step);
  return fmt::format("Update {} of step {}, whose earlier ones are in the weights,", update + 1, step);
}

}  // namespace drover
