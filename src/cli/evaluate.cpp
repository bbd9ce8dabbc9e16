// drover evaluate
#include <fmt/format.h>

#include <cmath>
#include <iostream>

#include "cli/settings.h"
#include "cli/verbs.h"
#include "train/data_checks.h"
#include "train/evaluation.h"
#include "train/job_setup.h"
#include "train/plan_report.h"
#include "train/resume.h"

namespace drover::cli {

void run_evaluate(const Arguments& arguments) {
  Config config = load_inference_settings(arguments.target, arguments.keys);
  if (!config.test_datasets.empty()) {
    config.datasets.clear();
  } else if (config.datasets.empty()) {
    throw InputError(config.place_of("test_datasets"), "there is no data to evaluate on",
                     "Add `test_datasets: [{path: FILE}]`");
  }
  const Job& job = *arguments.job;
  settle_config(job, config);
  PreparedRun run(config, job);
  Blueprint& blueprint = *run.blueprint;
  const PreparedData& data = run.data;
  const SampleSet& samples = data.evaluation.size() > 0 ? data.evaluation : data.train;
  require_same(job, fingerprint_of(samples), "the data");
  const RunPlan plan = plan_evaluation(blueprint, samples, job);
  require_fit(plan);
  log_plan(plan);
  LoadedModel model(blueprint, job, LoadedModel::Use::inference, plan.fit);
  model.load();
  const auto [loss, tokens] = evaluate(model, samples).value();
  if (!job.world().leads()) return;
  if (!std::isfinite(loss)) throw RunError(fmt::format("The loss is {}. Check the model's weights.", loss));
  std::cout << (arguments.json ? fmt::format("{{\"eval_loss\": {}, \"eval_tokens\": {}}}\n", loss, tokens)
                               : fmt::format("eval_loss: {}\neval_tokens: {}\n", loss, tokens));
}

}  // namespace drover::cli
