// The files that come with Drover. In a build they lie beside the program, and once installed in lib/drover.
#pragma once

#include <optional>

#include "base/files.h"

namespace drover {

// Where it would be installed, if it is in neither place.
fs::path own_file(std::string_view name);

// If Drover came as a package, the folder whose libraries it uses in place of its build's: a conda environment, or the
// wheel's own.
std::optional<fs::path> package_prefix();
bool is_from_wheel();

}  // namespace drover
