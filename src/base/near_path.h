// What a mistyped path may have meant.
#pragma once

#include <optional>

#include "base/files.h"

namespace drover {

// A path that exists, and differs from `path` by slips of typing, letter case or a missing extension. Unset if there is
// none, or `path` itself exists.
std::optional<fs::path> near_path(const fs::path& path, bool only_folders);

}  // namespace drover
