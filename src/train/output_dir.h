// Guards what is already in the folder that a command writes to.
#pragma once

#include "base/files.h"
#include "config/config.h"

namespace drover {

constexpr const char* settings_file_name = "drover.yaml";
constexpr const char* merged_folder_name = "merged";

// Throws InputError if `folder` cannot be written, is the base model's, or without `overwrite` holds an earlier run.
// Changes nothing.
void check_output_folder(const Config& config, const fs::path& folder, bool overwrite);

// Whether `folder` holds the weights of a model or an adapter.
bool holds_weights(const fs::path& folder);

}  // namespace drover
