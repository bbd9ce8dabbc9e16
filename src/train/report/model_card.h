// The README.md of an upload.
#pragma once

#include "base/files.h"

namespace drover::train {

// `settings` are a run's resolved ones as JSON, and `run_folder` has its metrics. The card has no local path and no
// free text of the user's.
std::string model_card(const std::string& settings, const fs::path& run_folder, bool is_adapter);

}  // namespace drover::train
