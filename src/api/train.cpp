// api::train and api::evaluate
#include <fmt/format.h>

#include <cmath>

#include "api/process.h"
#include "api/run_argument.h"
#include "api/settings.h"
#include "base/json.h"
#include "base/log.h"
#include "base/stop_signals.h"
#include "train/evaluation.h"
#include "train/output_dir.h"
#include "train/plan_report.h"
#include "train/setup/identity.h"
#include "train/setup/job_setup.h"
#include "train/training.h"

namespace drover::api {
namespace {

Evaluation made_public(const train::Evaluation& evaluation) {
  return {evaluation.loss, evaluation.tokens, json_line(evaluation.fields())};
}

train::TrainingEvents events_for(const Callbacks& callbacks) {
  train::TrainingEvents events;
  if (callbacks.begin)
    events.begin = [&](int64_t first, int64_t steps) { return callbacks.begin(first, steps) == Next::stop; };
  if (callbacks.step) {
    events.step = [&](const train::StepMetrics& it) {
      return callbacks.step({it.step,
                             it.epoch,
                             it.loss,
                             it.grad_norm,
                             it.learning_rate,
                             it.tokens,
                             it.step_time,
                             {it.extra_metrics.begin(), it.extra_metrics.end()}}) == Next::stop;
    };
  }
  if (callbacks.evaluation) {
    events.evaluation = [&](int64_t step, const train::Evaluation& evaluation) {
      return callbacks.evaluation(step, made_public(evaluation)) == Next::stop;
    };
  }
  if (callbacks.save)
    events.save = [&](int64_t step, const fs::path& folder) { return callbacks.save(step, folder) == Next::stop; };
  return events;
}

// Leaves only what is evaluated. A stream's training data is read as test data is, once and in order.
void choose_data(config::Config& config) {
  if (config.test_datasets.empty() && config.training_datasets().empty()) {
    throw InputError(config.place_of("test_datasets"), "there is no data to evaluate on",
                     "Add `test_datasets: [{path: FILE}]`");
  }
  if (config.val_set_size > 0) return;
  if (config.test_datasets.empty()) {
    config.places["test_datasets"] = config.place_of(config.datasets.empty() ? "pretraining_dataset" : "datasets");
    config.test_datasets = config.training_datasets();
    if (config.streams()) {
      if (config.max_eval_tokens) return;
      config.max_eval_tokens = 1'000'000;
      return log_note("a stream is evaluated on its first million tokens. `max_eval_tokens` sets another number");
    }
  }
  config.datasets.clear();
  config.pretraining_dataset.clear();
  config.streaming = false;
}

// A result is compared with its run's start, and another adapter with its base.
std::optional<config::Config> choose_reference(const config::Config& config) {
  if (!train::has_reference(config)) return std::nullopt;
  if (!starts_from_result(config) && !config.lora_model_dir) {
    log_note("without `lora_model_dir` the model is its own reference");
    return std::nullopt;
  }
  config::Config reference = starts_from_result(config) ? at_start_of_run(config) : train::without_adapter(config);
  log_info("The reference is " + describe_weights(reference));
  return reference;
}

void announce_start_from_result(const config::Config& config) {
  if (std::error_code absent; fs::equivalent(config.output_dir, config.file, absent)) {
    throw InputError(
        {config.file},
        "a run's folder stands for its trained model, and training that further needs another output folder",
        fmt::format("Add --output-dir FOLDER. To resume the run itself, add --auto-resume-from-checkpoints; to repeat "
                    "it, give {} with --overwrite",
                    (fs::path(config.file) / checkpoint::settings_file_name).string()));
  }
  log_info("Starting from " + describe_weights(config));
}

train::Evaluation evaluate_on(const comm::Job& job, config::Config config) {
  choose_data(config);
  if (starts_from_result(config) && job.world().size() == 1) leave_out_layout(config);
  train::settle_config(job, config);
  log_info("Evaluating " + describe_weights(config));
  const std::optional<config::Config> reference = choose_reference(config);
  train::PreparedRun run(config, job, data::Purpose::evaluation);
  const std::vector<data::EvaluationSet>& sets = run.data.evaluation;
  if (job.world().size() > 1) {
    for (const data::EvaluationSet& set : sets)
      train::require_same(job, train::fingerprint_of(data::fingerprint_by_file(set.samples)), "the data");
  }
  const train::RunPlan plan = train::plan_evaluation(run, job);
  train::require_fit(plan);
  train::log_plan(plan);
  train::Evaluation evaluation;
  train::explain_gpu_exhaustion(plan, [&] {
    const std::unique_ptr<train::Objective> objective = train::make_objective(
        {.run = run, .job = job, .fit = plan.fit, .reference = reference ? &*reference : nullptr});
    objective->load();
    const std::optional<train::Evaluation> whole = train::evaluate(*objective, sets);
    if (!whole)
      throw StoppedBySignal(pending_stop_signal() > 0 ? pending_stop_signal() : SIGTERM,
                            "The evaluation was stopped by a signal.");
    evaluation = *whole;
  });
  if (!std::isfinite(evaluation.loss))
    throw RunError(fmt::format("The loss is {}. Check the model's weights.", evaluation.loss));
  return evaluation;
}

}  // namespace

Result train(const Settings& settings, const TrainOptions& options) {
  // A rank must go on deferring signals until its job has ended.
  std::optional<SavedSignalHandlers> handlers;
  if (!is_within_run_program()) handlers.emplace();
  return with_public_errors([&] {
    const config::Config& config = settings.internals();
    if (starts_from_result(config)) announce_start_from_result(config);
    Result result{train::train(config, process_job(), options.overwrite, events_for(options.callbacks)),
                  config.output_dir};
    if (options.callbacks.end) options.callbacks.end(result);
    return result;
  });
}

Evaluation evaluate(const Settings& settings) {
  return with_public_errors([&] { return made_public(evaluate_on(process_job(), for_inference(settings))); });
}

}  // namespace drover::api
