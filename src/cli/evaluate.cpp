// drover evaluate
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <iostream>

#include "base/json.h"
#include "base/log.h"
#include "cli/settings.h"
#include "cli/verbs.h"
#include "methods/method.h"
#include "run/data_checks.h"
#include "run/identity.h"
#include "run/job_setup.h"
#include "train/evaluation.h"
#include "train/plan_report.h"

namespace drover::cli {
namespace {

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

void print(const Evaluation& evaluation, bool as_json) {
  const Json fields = evaluation.fields();
  std::vector<std::string> entries;
  for (const auto& [name, value] : fields.items()) {
    const std::string label = as_json ? Json(name).dump(-1, ' ', false, Json::error_handler_t::replace) : name;
    entries.push_back(fmt::format("{}: {}", label, value.dump()));
  }
  std::cout << (as_json ? fmt::format("{{{}}}\n", fmt::join(entries, ", "))
                        : fmt::format("{}\n", fmt::join(entries, "\n")));
}

}  // namespace

void run_evaluate(const Arguments& arguments) {
  Config config = load_inference_settings(arguments.target, arguments.keys);
  choose_data(config);
  const Job& job = *arguments.job;
  settle_config(job, config);
  PreparedRun run(config, job, Purpose::evaluation);
  const std::vector<EvaluationSet>& sets = run.data.evaluation;
  if (job.world().size() > 1) {
    for (const EvaluationSet& set : sets)
      require_same(job, fingerprint_of(fingerprint_by_file(set.samples)), "the data");
  }
  const RunPlan plan = plan_evaluation(run, job);
  require_fit(plan);
  log_plan(plan);
  Evaluation evaluation;
  explain_gpu_exhaustion(plan, [&] {
    const std::unique_ptr<Method> method = make_method({.run = run, .job = job, .fit = plan.fit});
    method->load();
    evaluation = evaluate(*method, sets).value();
  });
  if (!job.world().leads()) return;
  if (!std::isfinite(evaluation.loss))
    throw RunError(fmt::format("The loss is {}. Check the model's weights.", evaluation.loss));
  print(evaluation, arguments.json);
}

}  // namespace drover::cli
