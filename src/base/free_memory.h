// How much more memory this process can take before it is refused or killed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"

namespace drover {

struct FreeMemory {
  int64_t bytes = 0;
  std::string source;  // What sets the bound, for messages.
};

// The least that the machine, the process's control groups and `ulimit -v` leave. Caches that the system can drop count
// as free, and swap does not. What the process already holds is included, once for each of `processes` like it. Unset
// if the system does not tell. `root` is the folder that holds /proc and /sys.
std::optional<FreeMemory> free_memory(int64_t processes = 1, const fs::path& root = "/");

// The addresses that tensors may take under `ulimit -v`; unset without such a limit.
std::optional<int64_t> addresses_for_tensors();

// A size such as "VmHWM" from /proc/self/status.
std::optional<int64_t> process_bytes(std::string_view field, const fs::path& root = "/");

}  // namespace drover
