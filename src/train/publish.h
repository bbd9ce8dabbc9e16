// Uploads an export.
#pragma once

#include "hub/upload.h"

namespace drover::train {

// The export's files in `folder`, with its README.md, which is written first if there is none: a model card from
// `settings`, as JSON, and the metrics in `run_folder`. Throws RunError, and changes nothing else in `folder`.
void publish_export(hub::Upload& upload, const fs::path& folder, const std::string& settings,
                    const fs::path& run_folder, bool is_private);

}  // namespace drover::train
