#include "train/evaluation.h"

#include <fmt/format.h>

#include <cmath>

#include "base/progress.h"
#include "base/stop_signals.h"

namespace drover {

std::optional<Evaluation> evaluate(Method& method, const std::vector<EvaluationSet>& sets) {
  const Job& job = method.model().job();
  const int64_t rows_per_round = method.rows_per_round();
  int64_t all_rows = 0, rows_done = 0;
  for (const EvaluationSet& set : sets) all_rows += std::ssize(set.rows);
  constexpr double seconds_between_lines = 30;
  Progress progress("Evaluating", all_rows, seconds_between_lines);

  Evaluation result;
  Means of_all;
  for (const EvaluationSet& set : sets) {
    Measured of_set;
    for (int64_t first = 0; first < std::ssize(set.rows); first += rows_per_round) {
      job.now_doing("evaluating");
      if (job.world().any(pending_stop_signal() != 0)) return std::nullopt;
      const int64_t count = std::min(rows_per_round, std::ssize(set.rows) - first);
      const Measured round = method.measure(set.samples, std::span(set.rows).subspan(first, count));
      of_set.means.add(round.means);
      of_set.targets += round.targets;
      rows_done += count;
      progress.update(rows_done, fmt::format("{}/{} rows", rows_done, all_rows));
    }
    if (sets.size() > 1)
      result.datasets.push_back(
          {method.loss_of(of_set.means), of_set.targets, set.name, {}, method.figures_of(of_set.means)});
    of_all.add(of_set.means);
    result.tokens += of_set.targets;
  }
  result.loss = method.loss_of(of_all);
  result.figures = method.figures_of(of_all);
  if (const Config& config = method.model().run_config(); config.do_causal_lm_eval && config.has_evaluation_data())
    result.figures.emplace_back("perplexity", std::exp(result.loss));
  return result;
}

}  // namespace drover
