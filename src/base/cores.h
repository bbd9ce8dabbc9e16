// How many cores this process can keep busy. `root` is the folder that holds /proc and /sys.
#pragma once

#include <cstdint>
#include <optional>

#include "base/files.h"

namespace drover {

// Those that it may run on. The hardware threads of a core count as one.
int64_t physical_cores(const fs::path& root = "/");

// The whole cores' worth of time that its control groups allow, and one at least. Unset without a quota.
std::optional<int64_t> cpu_quota(const fs::path& root = "/");

}  // namespace drover
