// The files that come with Drover. In a build they lie beside the program, and once installed in lib/drover.
#pragma once

#include <optional>

#include "base/files.h"

namespace drover {

// Where it would be installed, if it is in neither place.
fs::path own_file(std::string_view name);

// The conda environment, if Drover came as a package and so uses that one's libraries and not those of its build.
std::optional<fs::path> package_prefix();

}  // namespace drover
