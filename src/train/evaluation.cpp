#include "train/evaluation.h"

#include <fmt/format.h>

#include <cmath>

#include "base/progress.h"
#include "objectives/language_model.h"

namespace drover {

Evaluation evaluate(const LoadedModel& model, const SampleSet& samples) {
  const Config& config = model.blueprint().config();
  const Schedule schedule = evaluation_schedule(model.blueprint().table(), 1);
  const std::vector<Row> rows = evaluation_rows(samples, config);
  const int64_t count = std::ssize(rows);
  constexpr double seconds_between_lines = 30;
  Progress progress("Evaluating", count, seconds_between_lines);

  Evaluation result;
  double weighted_sum = 0;
  double total_weight = 0;
  for (int64_t first = 0; first < count; first += config.micro_batch_size) {
    const int64_t end = std::min(count, first + config.micro_batch_size);
    const std::vector<MicroBatch> batch =
        make_micro_batches(samples, {rows.begin() + first, rows.begin() + end}, config.micro_batch_size);
    LanguageModelLoss loss(config, model.decoder(), batch);
    run_schedule(schedule, model.decoder(), batch, std::nullopt, loss);
    weighted_sum += loss.weighted_sum();
    total_weight += loss.total_weight();
    result.tokens += count_targets(batch.front());
    progress.update(end, fmt::format("{}/{} rows", end, count));
  }
  result.loss = weighted_sum / total_weight;
  return result;
}

bool is_evaluation_step(const Config& config, const BatchPlan& plan, int64_t step) {
  if (step == 0) return config.eval_on_start;
  if (!config.evaluate_in_training) return false;
  if (step == plan.steps()) return true;
  if (const std::optional<double> every = config.eval_steps) {
    return std::fmod(step, *every < 1 ? std::ceil(*every * static_cast<double>(plan.steps())) : *every) == 0;
  }
  const int64_t per_epoch = std::min(config.evals_per_epoch.value_or(1), plan.steps_per_epoch());
  return step * per_epoch / plan.steps_per_epoch() > (step - 1) * per_epoch / plan.steps_per_epoch();
}

}  // namespace drover
