// drover train
#include <drover/drover.h>

#include <cmath>
#include <csignal>
#include <iostream>

#include "base/json.h"
#include "base/python.h"
#include "cli/verbs.h"
#include "train/report/metrics.h"

namespace drover::cli {
namespace {

// A run whose caller has gone, as when a notebook's kernel dies, saves a checkpoint and stops.
api::Next tell_caller(const Json& event) try {
  return api::rank() == 0 && python_caller()->ask(event, INFINITY).at("stop") == true ? api::Next::stop
                                                                                      : api::Next::go_on;
} catch (const RunError&) {
  std::raise(SIGTERM);
  return api::Next::go_on;
}

api::Callbacks callbacks_of_python() {
  return {.begin = [](int64_t first_step,
                      int64_t steps) { return tell_caller({{"first_step", first_step}, {"steps", steps}}); },
          .step =
              [](const api::Step& it) {
                Json line = {{"step", it.step},
                             {"epoch", it.epoch},
                             {"loss", it.loss},
                             {"grad_norm", it.grad_norm},
                             {"learning_rate", it.learning_rate},
                             {"tokens", it.tokens},
                             {"step_time", it.seconds},
                             {"tokens_per_sec", static_cast<double>(it.tokens) / it.seconds}};
                line.update(it.figures);
                return tell_caller({{"metrics", line}});
              },
          .evaluation =
              [](int64_t step, const api::Evaluation& evaluation) {
                Json line = {{"step", step}};
                line.update(Json::parse(evaluation.json));
                return tell_caller({{"metrics", line}});
              }};
}

}  // namespace

void run_train(const Arguments& arguments) {
  const api::Result result =
      api::train(api::Settings::load(arguments.target, arguments.keys),
                 {arguments.overwrite, has_python_caller() ? callbacks_of_python() : api::Callbacks()});
  if (!arguments.json || api::rank() != 0) return;
  Json outcome = {{"output_dir", result.folder.string()}, {"last_step", result.last_step}};
  outcome.update(train::last_metrics(result.folder));  // The file also has the steps from before a resume.
  std::cout << json_line(outcome) << '\n';
}

}  // namespace drover::cli
