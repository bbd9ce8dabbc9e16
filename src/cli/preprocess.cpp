// drover preprocess
#include <unistd.h>

#include <iostream>

#include "base/log.h"
#include "cli/settings.h"
#include "cli/verbs.h"
#include "data/inspect.h"
#include "train/data_checks.h"

namespace drover::cli {

void run_preprocess(const Arguments& arguments) {
  const Config config = load_settings(arguments.target, arguments.keys);
  if (config.datasets.empty()) {
    throw InputError(config.place_of("datasets"), "there is no data to prepare", "Add `datasets: [{path: FILE}]`");
  }
  const Blueprint blueprint(config);
  const PreparedData data = prepare_data_for(blueprint);
  if (arguments.dump) dump_samples(data.train, *arguments.dump);
  if (arguments.debug) {
    std::cout << show_samples(data.train, blueprint.codec(), arguments.debug_samples, ::isatty(STDOUT_FILENO) == 1);
  }
  log_info(describe_batches(BatchPlan(data.train, config), config));
}

}  // namespace drover::cli
