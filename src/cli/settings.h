// The config that a verb works with. Loading it prints its notes.
#pragma once

#include "base/files.h"
#include "config/config.h"

namespace drover::cli {

Config load_settings(const std::optional<fs::path>& file, const std::vector<std::string>& keys);

// For running a model without training it: an adapter that the config would only create is left out.
Config load_inference_settings(const std::optional<fs::path>& file, const std::vector<std::string>& keys);

}  // namespace drover::cli
