// drover plan
#include <drover/drover.h>

#include <iostream>

#include "base/error.h"
#include "cli/verbs.h"
#include "config/amounts.h"

namespace drover::cli {

void run_plan(const Arguments& arguments) {
  std::vector<std::string> keys = arguments.keys;
  if (arguments.device) keys.push_back("--device=" + *arguments.device);
  const api::Settings settings = api::Settings::load(arguments.target, keys);
  api::Machine machine{.ranks_per_host = arguments.nproc, .hosts = arguments.nnodes, .gpu = arguments.gpu};
  if (const std::optional<std::string>& limit = arguments.host_memory_limit) {
    machine.host_memory_bytes = config::parse_bytes(*limit);
    if (!machine.host_memory_bytes)
      throw InputError({"--host-memory-limit"}, "the value is not a size", "Write a size, such as `512GiB`");
  }
  const api::Plan plan = api::plan(settings, machine);
  std::cout << (arguments.json ? plan.json : plan.text) << std::flush;
  if (!plan.fits) throw NoRoomError(plan.refusal);
}

}  // namespace drover::cli
