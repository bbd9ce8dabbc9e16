#include "train/evaluation.h"

#include <fmt/format.h>

#include "base/progress.h"
#include "base/stop_signals.h"
#include "objectives/language_model.h"
#include "train/rank_batches.h"

namespace drover {

std::optional<Evaluation> evaluate(const LoadedModel& model, const std::vector<EvaluationSet>& sets) {
  const Config& config = model.blueprint().config();
  const Group& world = model.job().world();
  const Mesh& mesh = model.choices().mesh;
  // Ranks meet after each round, so a pipeline needs several micro-batches in one.
  const int64_t rows_per_round = model.choices().micro_batch_size * mesh.data_ranks() * (4 * mesh.size.pipeline - 3);
  int64_t all_rows = 0, rows_done = 0;
  for (const EvaluationSet& set : sets) all_rows += std::ssize(set.rows);
  constexpr double seconds_between_lines = 30;
  Progress progress("Evaluating", all_rows, seconds_between_lines);

  Evaluation result;
  double all_sums = 0, all_weights = 0;
  for (const EvaluationSet& set : sets) {
    double sum = 0, weight = 0;
    int64_t tokens = 0;
    for (int64_t first = 0; first < std::ssize(set.rows); first += rows_per_round) {
      model.job().now_doing("evaluating");
      if (world.any(pending_stop_signal() != 0)) return std::nullopt;
      const int64_t count = std::min(rows_per_round, std::ssize(set.rows) - first);
      const RankBatches own =
          share_rows(model, set.samples, std::span(set.rows).subspan(first, count), Purpose::evaluation);
      LanguageModelLoss loss(config, model.decoder(), own.weight);
      model.engine().run(planned_evaluation(model.share(), model.choices(), std::ssize(own.batches)), own.batches,
                         std::nullopt, loss);
      sum += loss.weighted_sum();
      weight += own.weight;
      tokens += own.targets;
      rows_done += count;
      progress.update(rows_done, fmt::format("{}/{} rows", rows_done, all_rows));
    }
    sum = world.sum({sum}).front();
    if (sets.size() > 1) result.datasets.push_back({sum / weight, tokens, set.name});
    all_sums += sum;
    all_weights += weight;
    result.tokens += tokens;
  }
  result.loss = all_sums / all_weights;
  return result;
}

}  // namespace drover
