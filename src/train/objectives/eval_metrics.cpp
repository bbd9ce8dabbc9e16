#include "train/objectives/eval_metrics.h"

#include "config/rewards.h"
#include "train/rewards/field_rule.h"

namespace drover::train {
namespace {

// What the first metric that compares would take for right, or else the record's own answer.
Json expected_of(const data::Sample& question, const std::vector<config::RewardConfig>& metrics) {
  const auto compares = std::ranges::find_if(metrics, FieldRule::handles);
  if (compares == metrics.end()) return Json::parse(question.record).value("answer", Json());
  const std::optional<std::string> text = FieldRule(*compares).expected_text(question.record, question.place);
  return text ? Json(*text) : Json();
}

}  // namespace

EvalMetrics::EvalMetrics(const LoadedModel& model, Toolbox* tools, PreparedRun& run, const plan::Fit& fit,
                         const TrainerState& state)
    : model_(model),
      tools_(tools),
      metrics_(model.run_config().eval_metrics),
      questions_(run.data.questions),
      functions_(model, tools, metrics_) {
  for (AuxiliaryModel& auxiliary : run.auxiliary_models) {
    if (auxiliary.role != ModelRole::metric) continue;
    functions_.add_model(auxiliary, reward_models_.emplace_back(
                                        *auxiliary.source, model.job(), LoadedModel::Use::inference, fit, nullptr,
                                        LoadedModel::Auxiliary{.main = &model, .name = auxiliary.name()}));
  }
  functions_.try_out(questions_, 1, state);
}

void EvalMetrics::load() {
  for (LoadedModel& model : reward_models_) model.load();
}

void EvalMetrics::add_to(Evaluation& evaluation, const TrainerState& state) const {
  model_.job().now_doing("answering");
  std::vector<Draw> draws;
  draws.reserve(questions_.size());
  for (int64_t index = 0; index < questions_.size(); ++index) draws.push_back({index, {0, "greedy"}});
  const Decoding greedy{.max_new_tokens = model_.run_config().eval_max_new_tokens.value(),
                        .batch_size = model_.choices().answer_batch_size};
  Rollout answers = complete_prompts(model_, tools_, questions_, draws, greedy, false);
  functions_.score(answers, state);

  const std::vector<std::string> names = config::reward_names(metrics_);
  Means means;
  for (const Rollout::Reply& reply : answers.replies) {
    Json line = answers.line_of(reply, state.global_step);
    line["expected"] = expected_of(questions_[reply.prompt], metrics_);
    for (size_t index = 0; index < names.size(); ++index) {
      means.add("score/" + names[index], reply.scores[index].value_or(0), reply.scores[index] ? 1 : 0);
      line["eval_score/" + names[index]] = or_null(reply.scores[index]);
    }
    means.add("answers_truncated", reply.completion.is_finished ? 0 : 1);
    evaluation.answers.push_back(json_line(line));
  }
  means.add(answers.logged);
  // The sampled completions have given some of the logged ones already.
  for (const auto& metric : means.beside_loss()) {
    if (std::ranges::count(evaluation.extra_metrics, metric.first, &NamedMetrics::value_type::first) == 0)
      evaluation.extra_metrics.push_back(metric);
  }
}

}  // namespace drover::train
