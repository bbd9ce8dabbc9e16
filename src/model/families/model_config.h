// A model folder's config.json, with the user's overrides, and what it describes.
#pragma once

#include "model/families/settings.h"
#include "model/spec.h"

namespace drover::model {

struct ModelConfig {
  Settings settings;  // Kept whole, since an export changes only what changed.
  Settings text;      // The text model's, which are the same unless the checkpoint is multimodal.
  ModelSpec spec;
};

// `overrides` is the text of a JSON object, written at `overrides_place`. Its keys replace the text model's; one that
// the family does not have is refused.
ModelConfig read_model_config(const fs::path& folder, const std::string& overrides, const Place& overrides_place);

}  // namespace drover::model
