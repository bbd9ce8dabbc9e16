// A model folder's config.json, with the user's overrides, and what it describes.
#pragma once

#include "families/description.h"
#include "families/settings.h"

namespace drover {

struct ModelConfig {
  Settings settings;  // Kept whole, since an export changes only what changed.
  ModelDescription description;
};

// `overrides` is the text of a JSON object, written at `overrides_place`. Its keys replace the file's; one that the
// family does not have is refused.
ModelConfig read_model_config(const fs::path& folder, const std::string& overrides, const Place& overrides_place);

}  // namespace drover
