#include "base/free_memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "base/control_groups.h"

namespace drover {
namespace {

// The number after the word `name`.
std::optional<int64_t> field_of(const fs::path& path, std::string_view name) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (int64_t number = 0; word == name && file >> number) return number;
  }
  return std::nullopt;
}

std::optional<int64_t> number_in(const fs::path& path) {
  int64_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

// The names of one version of control groups.
struct GroupFiles {
  std::vector<const char*> limits;
  const char* usage;
  std::vector<const char*> caches;  // In memory.stat.
};

void add_container_bounds(const fs::path& root, std::vector<FreeMemory>& bounds) {
  const GroupFiles version_1{
      {"memory.limit_in_bytes"}, "memory.usage_in_bytes", {"total_active_file", "total_inactive_file"}};
  const GroupFiles version_2{{"memory.max", "memory.high"}, "memory.current", {"active_file", "inactive_file"}};
  for (const auto& [folder, is_version_2] : control_groups("memory", root)) {
    const GroupFiles& files = is_version_2 ? version_2 : version_1;
    int64_t used = number_in(folder / files.usage).value_or(0);
    for (const char* cache : files.caches) used -= field_of(folder / "memory.stat", cache).value_or(0);
    for (const char* name : files.limits) {
      if (const std::optional<int64_t> limit = number_in(folder / name)) {
        bounds.push_back({*limit - std::max<int64_t>(used, 0), "free within the container's limit"});
      }
    }
  }
}

}  // namespace

std::optional<int64_t> process_bytes(std::string_view field, const fs::path& root) {
  const std::optional<int64_t> kibibytes = field_of(root / "proc/self/status", std::string(field) + ":");
  return kibibytes ? std::optional(*kibibytes * 1024) : std::nullopt;
}

std::optional<int64_t> addresses_for_tensors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  // A quarter is left for threads and the libraries' own buffers.
  return (static_cast<int64_t>(limit.rlim_cur) - process_bytes("VmSize").value_or(0)) / 4 * 3;
}

std::optional<FreeMemory> free_memory(int64_t processes, const fs::path& root) {
  std::vector<FreeMemory> bounds;
  if (const std::optional<int64_t> kibibytes = field_of(root / "proc/meminfo", "MemAvailable:")) {
    bounds.push_back({*kibibytes * 1024, "free on this machine"});
  }
  add_container_bounds(root, bounds);
  if (const std::optional<int64_t> addresses = addresses_for_tensors()) {
    bounds.push_back({processes * *addresses, "free under `ulimit -v`"});
  }
  if (bounds.empty()) return std::nullopt;
  FreeMemory least = *std::ranges::min_element(bounds, {}, &FreeMemory::bytes);
  least.bytes = std::max<int64_t>(least.bytes, 0) + processes * process_bytes("RssAnon", root).value_or(0);
  return least;
}

}  // namespace drover
