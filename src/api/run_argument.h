// A run's `output_dir`, given in place of a config or a model. It means the run's result.
#pragma once

#include "config/load.h"

namespace drover::api {

bool holds_run(const fs::path& folder);

// Throws InputError, with the choices, for a folder that is no one model or adapter: it holds both, or a run that has
// not ended, or only other folders that do.
void require_one_result(const fs::path& folder);

// The run's settings, with its result as the model to start from and `folder` as their `file`. With flags that resume
// the run, they are its settings as they were.
config::LoadedConfig load_run(const fs::path& folder, const std::vector<std::string>& flags);

bool starts_from_result(const config::Config& config);  // Whether it is of the first kind.

// Such a config, with the weights that its run started from.
config::Config at_start_of_run(config::Config config);

// Whether the run in `output_dir` started from the config's `lora_model_dir`, by the settings that it recorded.
bool started_from_named_adapter(const config::Config& config);

// Whether a flag set the key, and not a file.
bool is_flag(const config::Config& config, std::string_view key);

}  // namespace drover::api
