// drover config
#include <iostream>

#include "cli/settings.h"
#include "cli/verbs.h"
#include "config/load.h"

namespace drover::cli {

void run_config(const Arguments& arguments) {
  if (arguments.reference) {
    std::cout << config_reference();
    return;
  }
  const Config config = load_settings(arguments.target, arguments.keys);
  std::cout << (arguments.json ? config_to_json(config) : config_to_yaml(config));
}

}  // namespace drover::cli
