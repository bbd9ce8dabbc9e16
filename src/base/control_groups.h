// The control groups that limit this process, as in a container or a Slurm job.
#pragma once

#include <vector>

#include "base/files.h"

namespace drover {

struct ControlGroup {
  fs::path folder;  // Inside a container the mount may start at the group itself, so this may be absent.
  bool is_version_2 = false;
};

// Those of a controller such as "memory", with their parents, which limit it too. `root` holds /proc and /sys.
std::vector<ControlGroup> control_groups(const std::string& controller, const fs::path& root);

}  // namespace drover
