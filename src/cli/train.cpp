// drover train
#include <drover/drover.h>

#include <iostream>

#include "base/json.h"
#include "cli/verbs.h"
#include "train/report/metrics.h"

namespace drover::cli {
namespace {

// The file also has the steps from before a resume.
Json outcome_of(const api::Result& result) {
  Json training = Json::object(), evaluation = Json::object();
  train::for_each_step_line(result.folder / checkpoint::metrics_file_name,
                            [&](const Json& line) { (line.contains("eval_loss") ? evaluation : training) = line; });
  if (!evaluation.empty()) evaluation["eval_step"] = evaluation.at("step");
  evaluation.erase("step");
  Json outcome = {{"output_dir", result.folder.string()}, {"last_step", result.last_step}};
  outcome.update(training);
  outcome.update(evaluation);
  return outcome;
}

}  // namespace

void run_train(const Arguments& arguments) {
  const api::Result result =
      api::train(api::Settings::load(arguments.target, arguments.keys), {.overwrite = arguments.overwrite});
  if (arguments.json && api::rank() == 0) std::cout << json_line(outcome_of(result)) << '\n';
}

}  // namespace drover::cli
