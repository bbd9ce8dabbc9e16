// drover config
#include <drover/drover.h>

#include <iostream>

#include "cli/verbs.h"
#include "config/load.h"
#include "train/setup/axolotl_differences.h"

namespace drover::cli {

void run_config(const Arguments& arguments) {
  if (arguments.reference) {
    std::cout << config::config_reference();
    return;
  }
  const api::Settings settings = api::Settings::load(arguments.target, arguments.keys);
  train::note_differences_from_axolotl(settings.internals());
  std::cout << (arguments.json ? settings.json() : settings.yaml());
}

}  // namespace drover::cli
