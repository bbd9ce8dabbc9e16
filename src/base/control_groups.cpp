#include "base/control_groups.h"

#include <fstream>
#include <sstream>

namespace drover {

std::vector<ControlGroup> control_groups(const std::string& controller, const fs::path& root) {
  std::vector<ControlGroup> groups;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    std::istringstream fields(line);  // Such as 4:cpu,cpuacct:/path, or 0::/path.
    std::string number, controllers, path;
    std::getline(std::getline(std::getline(fields, number, ':'), controllers, ':'), path);
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (is_version_2 ? "" : controller);
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      groups.push_back({mount / group, is_version_2});
      if (group.empty()) break;
    }
  }
  return groups;
}

}  // namespace drover
