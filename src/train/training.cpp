#include "train/training.h"

#include <fmt/format.h>

#include <cmath>

#include "base/log.h"
#include "base/progress.h"
#include "base/words.h"
#include "config/load.h"
#include "objectives/language_model.h"
#include "optim/optimizer.h"
#include "optim/rate_schedule.h"
#include "plan/flops.h"
#include "report/memory.h"
#include "train/data_checks.h"
#include "train/evaluation.h"
#include "train/output_dir.h"

namespace drover {
namespace {

class Trainer {
 public:
  Trainer(const LoadedModel& model, const PreparedData& data, const BatchPlan& plan, const RateSchedule& rates)
      : config_(model.blueprint().config()),
        table_(model.blueprint().table()),
        model_(model),
        data_(data),
        plan_(plan),
        rates_(rates),
        optimizer_(config_, table_, model.operations(), model.store()),
        metrics_(config_.output_dir) {}

  void run() {
    evaluate_if_due(0);
    Progress progress("Training", plan_.steps(), 0);
    for (int64_t step = 1; step <= plan_.steps(); ++step) {
      const StepMetrics metrics = take_step(step);
      const bool logged = step % config_.logging_steps == 0 || step == plan_.steps();
      if (logged) metrics_.add(metrics);
      if (logged || stderr_is_terminal()) {
        progress.update(step, fmt::format("{}/{}  loss {:.4f}  {:.0f} tokens/s", step, plan_.steps(), metrics.loss,
                                          metrics.tokens_per_second()));
      }
      evaluate_if_due(step);
    }
  }

 private:
  StepMetrics take_step(int64_t step) {
    const Stopwatch clock;
    const ModelDescription& description = model_.blueprint().description();
    const std::vector<MicroBatch> batches =
        make_micro_batches(data_.train, plan_.rows_of_step(step), config_.micro_batch_size);
    const int64_t recomputed = config_.gradient_checkpointing == Toggle::on ? std::ssize(description.blocks) : 0;
    LanguageModelLoss loss(config_, model_.decoder(), batches);
    run_schedule(training_schedule(table_, std::ssize(batches), recomputed), model_.decoder(), batches,
                 DropoutSeed{config_.seed, step}, loss);

    StepMetrics metrics{.step = step,
                        .epoch = static_cast<double>(step) / static_cast<double>(plan_.steps_per_epoch()),
                        .loss = loss.mean(),
                        .grad_norm = optimizer_.gradient_norm(),
                        .learning_rate = rates_.rate(step)};
    if (!std::isfinite(metrics.loss) || !std::isfinite(metrics.grad_norm)) {
      throw RunError(fmt::format(
          "Step {} has the loss {} and the gradient norm {}, so training stops. Lower `learning_rate`, or add a "
          "warm-up.",
          step, metrics.loss, metrics.grad_norm));
    }
    optimizer_.update(step, metrics.learning_rate, metrics.grad_norm);

    for (const MicroBatch& batch : batches) {
      const int64_t targets = count_targets(batch);
      metrics.tokens += std::ssize(batch.ids);
      metrics.trained_tokens += targets;
      metrics.flops += training_flops(description, table_, batch.document_starts, targets);
    }
    metrics.step_time = clock.seconds();
    return metrics;
  }

  void evaluate_if_due(int64_t step) {
    if (data_.evaluation.size() == 0 || !is_evaluation_step(config_, plan_, step)) return;
    const Evaluation evaluation = evaluate(model_, data_.evaluation);
    metrics_.add(step, evaluation);
    log_info(fmt::format("Evaluation at step {}: loss {:.4f} on {} tokens", step, evaluation.loss,
                         format_count(evaluation.tokens)));
  }

  const Config& config_;
  const ParameterTable& table_;
  const LoadedModel& model_;
  const PreparedData& data_;
  const BatchPlan& plan_;
  const RateSchedule& rates_;
  Optimizer optimizer_;
  MetricsFile metrics_;
};

}  // namespace

void train(const Config& config, bool overwrite) {
  const Stopwatch clock;
  const fs::path folder = config.output_dir;
  if (config.datasets.empty()) {
    throw InputError(config.place_of("datasets"), "there is no data to train on", "Add `datasets: [{path: FILE}]`");
  }
  check_output_folder(config, folder, overwrite);
  Blueprint blueprint(config);
  const PreparedData data = prepare_data_for(blueprint);
  const BatchPlan plan(data.train, config);
  const RateSchedule rates(config, plan.steps());
  log_info(describe_batches(plan, config));

  const LoadedModel model(blueprint, LoadedModel::Use::training);
  warn_of_untrainable_tokens(blueprint, model.store(), data.train);
  set_earlier_records_aside(folder);
  write_file(folder / settings_file_name, config_to_yaml(config));
  Trainer(model, data, plan, rates).run();
  model.export_to(folder);
  remove_earlier_records(folder);

  if (holds_weights(folder / merged_folder_name)) {
    log_warning(fmt::format("{} is from an earlier run", (folder / merged_folder_name).string()));
  }
  log_info(fmt::format("Saved the {} to {} after {}, with at most {} of memory", blueprint.lora() ? "adapter" : "model",
                       folder.string(), format_duration(clock.seconds()), format_bytes(peak_memory_bytes())));
}

}  // namespace drover
