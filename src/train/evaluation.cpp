#include "train/evaluation.h"

#include <fmt/format.h>

#include "base/progress.h"
#include "base/stop_signals.h"
#include "objectives/language_model.h"
#include "train/rank_batches.h"

namespace drover {

std::optional<Evaluation> evaluate(const LoadedModel& model, const SampleSet& samples) {
  const Config& config = model.blueprint().config();
  const Group& world = model.job().world();
  const Mesh& mesh = model.choices().mesh;
  // Ranks meet after each round, so a pipeline needs several micro-batches in one.
  const int64_t rows_per_round = model.choices().micro_batch_size * mesh.data_ranks() * (4 * mesh.size.pipeline - 3);
  const std::vector<Row> rows = evaluation_rows(samples, config);
  const int64_t count = std::ssize(rows);
  constexpr double seconds_between_lines = 30;
  Progress progress("Evaluating", count, seconds_between_lines);

  Evaluation result;
  double weighted_sum = 0;
  double total_weight = 0;
  for (int64_t first = 0; first < count; first += rows_per_round) {
    model.job().now_doing("evaluating");
    if (world.any(pending_stop_signal() != 0)) return std::nullopt;
    const int64_t end = std::min(count, first + rows_per_round);
    const RankBatches own = share_rows(model, samples, std::span(rows).subspan(first, end - first));
    LanguageModelLoss loss(config, model.decoder(), own.weight);
    model.engine().run(planned_evaluation(model.share(), model.choices(), std::ssize(own.batches)), own.batches,
                       std::nullopt, loss);
    weighted_sum += loss.weighted_sum();
    total_weight += own.weight;
    result.tokens += own.targets;
    progress.update(end, fmt::format("{}/{} rows", end, count));
  }
  result.loss = world.sum({weighted_sum}).front() / total_weight;
  return result;
}

}  // namespace drover
