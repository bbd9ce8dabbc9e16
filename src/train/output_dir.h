// Guards what is already in the folder that a command writes to.
#pragma once

#include "checkpoint/written_files.h"
#include "config/config.h"

namespace drover::train {

constexpr const char* merged_folder_name = "merged";

// The checks throw InputError, and change nothing.
void check_writable(const fs::path& folder, const Place& place);
void check_holds_no_run(const fs::path& folder, const Place& place);
// That a new export would replace no file of someone else's. This holds with --overwrite too.
void check_spares_others_files(const fs::path& folder, const Place& place);
// Also that `folder` does not hold the weights that `config` starts from.
void check_output_folder(const config::Config& config, const fs::path& folder);

// An earlier export stays until the new one is whole. So do its records, under names with `.earlier`.
void set_earlier_records_aside(const fs::path& folder);
void remove_earlier_records(const fs::path& folder);

// Whether all that `folder` holds of a run is the records of one that was killed before its first checkpoint.
bool holds_only_records(const fs::path& folder);

// Whether `folder` holds the weights of a model or an adapter.
bool holds_weights(const fs::path& folder);

}  // namespace drover::train
