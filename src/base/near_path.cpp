#include "base/near_path.h"

#include <algorithm>
#include <cctype>

#include "base/words.h"

namespace drover {
namespace {

std::string folded(std::string name) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

// A short name is near almost any other, so it is allowed fewer slips.
std::optional<fs::path> nearest_entry(const fs::path& folder, const std::string& name, bool only_folders) {
  const std::string wanted = folded(name);
  const size_t most_slips = std::min<size_t>(2, name.size() / 3);
  std::optional<std::pair<size_t, fs::path>> best;
  std::error_code failure, ignored;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    const std::string other = entry->path().filename();
    if (other.starts_with('.') && !name.starts_with('.')) continue;
    const bool lacks_extension = folded(other).starts_with(wanted + ".");
    const std::pair candidate(lacks_extension ? most_slips : edit_distance(wanted, folded(other)), folder / other);
    if (candidate.first > most_slips || (only_folders && !entry->is_directory(ignored))) continue;
    if (!best || candidate < *best) best = candidate;
  }
  return best ? std::optional(best->second) : std::nullopt;
}

}  // namespace

std::optional<fs::path> near_path(const fs::path& path, bool only_folders) {
  std::error_code absent;
  if (path.empty() || fs::exists(path, absent)) return std::nullopt;
  fs::path found;
  for (auto step = path.begin(); step != path.end() && !step->empty(); ++step) {
    if (fs::exists(found / *step, absent)) {
      found /= *step;
      continue;
    }
    const std::optional<fs::path> nearest = nearest_entry(found, *step, only_folders || std::next(step) != path.end());
    if (!nearest) return std::nullopt;
    found = *nearest;
  }
  // A link to nowhere is listed, and does not exist.
  return fs::exists(found, absent) ? std::optional(found) : std::nullopt;
}

}  // namespace drover
