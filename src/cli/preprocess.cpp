// drover preprocess
#include <unistd.h>

#include <iostream>

#include "base/log.h"
#include "cli/settings.h"
#include "cli/verbs.h"
#include "data/data_files.h"
#include "data/inspect.h"
#include "train/data_checks.h"

namespace drover::cli {
namespace {

void refuse_to_overwrite_input(const Config& config, const fs::path& dump) {
  std::vector<fs::path> inputs = {config.file, config.chat_template_jinja.value_or("")};
  for (const auto* datasets : {&config.datasets, &config.test_datasets}) {
    for (const DatasetConfig& dataset : *datasets) {
      for (const DataFile& file : find_data_files(dataset)) inputs.push_back(file.path);
    }
  }
  for (const fs::path& input : inputs) {
    if (std::error_code missing; fs::equivalent(input, dump, missing)) {
      throw InputError({"--dump"}, dump.string() + " is one of the run's inputs", "Name another file");
    }
  }
}

}  // namespace

void run_preprocess(const Arguments& arguments) {
  const Config config = load_settings(arguments.target, arguments.keys);
  if (config.datasets.empty()) {
    throw InputError(config.place_of("datasets"), "there is no data to prepare", "Add `datasets: [{path: FILE}]`");
  }
  if (arguments.dump) refuse_to_overwrite_input(config, *arguments.dump);
  const Blueprint blueprint(config);
  const PreparedData data = prepare_data_for(blueprint);
  if (arguments.dump) dump_samples(data.train, *arguments.dump);
  if (arguments.debug) {
    std::cout << show_samples(data.train, blueprint.codec(), arguments.debug_samples, ::isatty(STDOUT_FILENO) == 1);
  }
  log_info(describe_batches(BatchPlan(data.train, config), config));
}

}  // namespace drover::cli
