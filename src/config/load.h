// From a YAML file and flags to a Config, and back.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "config/config.h"

namespace drover::config {

struct LoadedConfig {
  Config config;
  std::vector<std::string> notes;  // One line for each key that was noted and not applied.
};

// `flags` are command-line words such as {"--learning-rate", "1e-4", "--lr-scheduler-kwargs.decay-type=linear"}, and
// win over the file. Without a file the flags are the whole config. Opens nothing else.
// Throws one InputError that lists every problem.
LoadedConfig load_config(const std::optional<fs::path>& file, const std::vector<std::string>& flags);

// The resolved settings. Loading either text gives the same Config again.
std::string config_to_yaml(const Config& config);
std::string config_to_json(const Config& config);

// The keys as text for --help, and as the page docs/config.md.
std::string config_help();
std::string config_reference();
std::vector<std::string> config_key_names();  // Of the top-level keys that are applied.

}  // namespace drover::config
