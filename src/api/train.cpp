// api::train and api::evaluate
#include <fmt/format.h>

#include <cmath>

#include "api/process.h"
#include "api/run_argument.h"
#include "api/settings.h"
#include "base/json.h"
#include "base/log.h"
#include "base/stop_signals.h"
#include "run/identity.h"
#include "run/job_setup.h"
#include "train/evaluation.h"
#include "train/output_dir.h"
#include "train/plan_report.h"
#include "train/training.h"

namespace drover::api {
namespace {

Evaluation made_public(const drover::Evaluation& evaluation) {
  return {evaluation.loss, evaluation.tokens, json_line(evaluation.fields())};
}

TrainingEvents events_for(const Callbacks& callbacks) {
  TrainingEvents events;
  if (callbacks.begin)
    events.begin = [&](int64_t first, int64_t steps) { return callbacks.begin(first, steps) == Next::stop; };
  if (callbacks.step) {
    events.step = [&](const StepMetrics& it) {
      return callbacks.step({it.step,
                             it.epoch,
                             it.loss,
                             it.grad_norm,
                             it.learning_rate,
                             it.tokens,
                             it.step_time,
                             {it.figures.begin(), it.figures.end()}}) == Next::stop;
    };
  }
  if (callbacks.evaluation) {
    events.evaluation = [&](int64_t step, const drover::Evaluation& evaluation) {
      return callbacks.evaluation(step, made_public(evaluation)) == Next::stop;
    };
  }
  if (callbacks.save)
    events.save = [&](int64_t step, const fs::path& folder) { return callbacks.save(step, folder) == Next::stop; };
  return events;
}

// Leaves only what is evaluated. A stream's training data is read as test data is, once and in order.
void choose_data(Config& config) {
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

// A result is whole, however its run was laid out.
void leave_out_runs_layout(Config& c) {
  for (const auto& [key, size] : {std::pair{"dp_replicate_size", &c.dp_replicate_size},
                                  {"dp_shard_size", &c.dp_shard_size},
                                  {"tensor_parallel_size", &c.tensor_parallel_size},
                                  {"context_parallel_size", &c.context_parallel_size},
                                  {"pipeline_parallel_size", &c.pipeline_parallel_size},
                                  {"expert_parallel_size", &c.expert_parallel_size}}) {
    if (!is_flag(c, key)) size->reset();
  }
}

// A result is compared with its run's start, and another adapter with its base.
std::optional<Config> choose_reference(const Config& config) {
  if (!has_reference(config)) return std::nullopt;
  if (!starts_from_result(config) && !config.lora_model_dir) {
    log_note("without `lora_model_dir` the model is its own reference");
    return std::nullopt;
  }
  Config reference = starts_from_result(config) ? at_start_of_run(config) : without_adapter(config);
  log_info("The reference is " + describe_weights(reference));
  return reference;
}

void announce_start_from_result(const Config& config) {
  if (std::error_code absent; fs::equivalent(config.output_dir, config.file, absent)) {
    throw InputError({config.file}, "a run's folder means its result, and training that further needs another folder",
                     fmt::format("Add --output-dir FOLDER. To go on with the run itself, add "
                                 "--auto-resume-from-checkpoints; to repeat it, give {} with --overwrite",
                                 (fs::path(config.file) / settings_file_name).string()));
  }
  log_info("Starting from " + describe_weights(config));
}

drover::Evaluation evaluate_on(const Job& job, Config config) {
  choose_data(config);
  if (starts_from_result(config) && job.world().size() == 1) leave_out_runs_layout(config);
  settle_config(job, config);
  log_info("Evaluating " + describe_weights(config));
  const std::optional<Config> reference = choose_reference(config);
  PreparedRun run(config, job, Purpose::evaluation);
  const std::vector<EvaluationSet>& sets = run.data.evaluation;
  if (job.world().size() > 1) {
    for (const EvaluationSet& set : sets)
      require_same(job, fingerprint_of(fingerprint_by_file(set.samples)), "the data");
  }
  const RunPlan plan = plan_evaluation(run, job);
  require_fit(plan);
  log_plan(plan);
  drover::Evaluation evaluation;
  explain_gpu_exhaustion(plan, [&] {
    const std::unique_ptr<Method> method =
        make_method({.run = run, .job = job, .fit = plan.fit, .reference = reference ? &*reference : nullptr});
    method->load();
    const std::optional<drover::Evaluation> whole = drover::evaluate(*method, sets);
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
    const Config& config = settings.internals();
    if (starts_from_result(config)) announce_start_from_result(config);
    Result result{drover::train(config, process_job(), options.overwrite, events_for(options.callbacks)),
                  config.output_dir};
    if (options.callbacks.end) options.callbacks.end(result);
    return result;
  });
}

Evaluation evaluate(const Settings& settings) {
  return with_public_errors([&] { return made_public(evaluate_on(process_job(), for_inference(settings))); });
}

}  // namespace drover::api
