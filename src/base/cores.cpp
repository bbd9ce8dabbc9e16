#include "base/cores.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "base/control_groups.h"

namespace drover {

int64_t physical_cores(const fs::path& root) {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(root / fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >> siblings;
    cores.insert(siblings);
  }
  return std::max<int64_t>(1, std::ssize(cores));
}

std::optional<int64_t> cpu_quota(const fs::path& root) {
  std::optional<int64_t> least;
  for (const auto& [folder, is_version_2] : control_groups("cpu", root)) {
    int64_t quota = 0, period = 0;  // No limit is written as "max" or -1.
    if (is_version_2) {
      std::ifstream(folder / "cpu.max") >> quota >> period;
    } else {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) continue;
    const int64_t cores = std::max<int64_t>(1, quota / period);
    least = std::min(cores, least.value_or(cores));
  }
  return least;
}

}  // namespace drover
