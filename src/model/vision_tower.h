// The units of a vision tower, which come before the embedding and leave their results in `image_features`.
#pragma once

#include "model/spec.h"
#include "model/unit.h"

namespace drover::model {

std::unique_ptr<Unit> build_tower_unit(const Scope& scope, const ModelSpec& model, int64_t unit);

// Qwen3-VL's DeepStack: adds one slot of the features to the result of a block of the text model.
std::unique_ptr<Unit> with_image_features(std::unique_ptr<Unit> block, int64_t slot);

}  // namespace drover::model
