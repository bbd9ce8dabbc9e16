// drover evaluate
#include <fmt/format.h>

#include <cmath>
#include <iostream>

#include "cli/settings.h"
#include "cli/verbs.h"
#include "train/data_checks.h"
#include "train/evaluation.h"

namespace drover::cli {

void run_evaluate(const Arguments& arguments) {
  Config config = load_inference_settings(arguments.target, arguments.keys);
  if (!config.test_datasets.empty()) {
    config.datasets.clear();
  } else if (config.datasets.empty()) {
    throw InputError(config.place_of("test_datasets"), "there is no data to evaluate on",
                     "Add `test_datasets: [{path: FILE}]`");
  }
  Blueprint blueprint(config);
  const PreparedData data = prepare_data_for(blueprint);
  const LoadedModel model(blueprint, LoadedModel::Use::inference);
  const auto [loss, tokens] = evaluate(model, data.evaluation.size() > 0 ? data.evaluation : data.train);
  if (!std::isfinite(loss)) throw RunError(fmt::format("The loss is {}. Check the model's weights.", loss));
  std::cout << (arguments.json ? fmt::format("{{\"eval_loss\": {}, \"eval_tokens\": {}}}\n", loss, tokens)
                               : fmt::format("eval_loss: {}\neval_tokens: {}\n", loss, tokens));
}

}  // namespace drover::cli
