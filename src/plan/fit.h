// Chooses what the user left open so that a run fits, and its step is as short as can be.
#pragma once

#include "plan/memory_plan.h"

namespace drover::plan {

// In the order of how far a run is from fitting.
enum class Shortage { none, offload_disk, host_memory, rank_memory };

struct Fit {
  Choices choices;
  MemoryPlan memory;
  Shortage shortage = Shortage::none;
  std::string layout_reason;  // Empty if the config left no choice.

  bool fits() const { return shortage == Shortage::none; }
};

// If nothing fits, the choices that come closest. Throws InputError for a layout that cannot be.
Fit fit_run(const Workload& work, const backend::Machine& machine);

// Whether the leanest choices fit, which is quicker to find.
bool can_fit(const Workload& work, const backend::Machine& machine);

// Changes to the config, each of which makes a run fit that does not, as `key: value` pairs.
std::vector<std::string> settings_that_fit(const Workload& work, const backend::Machine& machine);

}  // namespace drover::plan
