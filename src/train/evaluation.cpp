#include "train/evaluation.h"

#include <fmt/format.h>

#include <cmath>

#include "base/progress.h"
#include "base/stop_signals.h"

namespace drover::train {

std::optional<Evaluation> evaluate(Objective& objective, const std::vector<data::EvaluationSet>& sets) {
  const comm::Job& job = objective.model().job();
  const int64_t sequences_per_round = objective.sequences_per_round();
  int64_t all_sequences = 0, sequences_done = 0;
  for (const data::EvaluationSet& set : sets) all_sequences += std::ssize(set.sequences);
  constexpr double seconds_between_lines = 30;
  Progress progress("Evaluating", all_sequences, seconds_between_lines);

  Evaluation result;
  Means of_all;
  for (const data::EvaluationSet& set : sets) {
    Measured of_set;
    for (int64_t first = 0; first < std::ssize(set.sequences); first += sequences_per_round) {
      job.now_doing("evaluating");
      if (job.world().any(pending_stop_signal() != 0)) return std::nullopt;
      const int64_t count = std::min(sequences_per_round, std::ssize(set.sequences) - first);
      const Measured round = objective.measure(set.samples, std::span(set.sequences).subspan(first, count));
      of_set.means.add(round.means);
      of_set.targets += round.targets;
      sequences_done += count;
      progress.update(sequences_done, fmt::format("{}/{} sequences", sequences_done, all_sequences));
    }
    if (sets.size() > 1)
      result.datasets.push_back(
          {objective.loss_of(of_set.means), of_set.targets, set.name, {}, objective.extra_metrics_of(of_set.means)});
    of_all.add(of_set.means);
    result.tokens += of_set.targets;
  }
  result.loss = objective.loss_of(of_all);
  result.extra_metrics = objective.extra_metrics_of(of_all);
  if (const config::Config& config = objective.model().run_config();
      config.do_causal_lm_eval && config.has_evaluation_data())
    result.extra_metrics.emplace_back("perplexity", std::exp(result.loss));
  objective.score_answers(result);
  return result;
}

}  // namespace drover::train
