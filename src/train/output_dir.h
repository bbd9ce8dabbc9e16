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

// An earlier export stays until the new one is whole. So do its settings and metrics, under names with `.earlier`.
void set_earlier_records_aside(const fs::path& folder);
void remove_earlier_records(const fs::path& folder);

// Whether `folder` holds the weights of a model or an adapter.
bool holds_weights(const fs::path& folder);

}  // namespace drover
