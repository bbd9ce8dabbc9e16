// Rotary frequencies, from the old and the new spelling of their settings.
#pragma once

#include "model/families/settings.h"
#include "model/layers/rope.h"

namespace drover::model {

RopeSpec read_rotary(Settings& config, int64_t head_dim, int64_t max_positions, double default_theta);

// Phi-3's: it may rotate only a part of each head, and its only scaling is LongRoPE.
RopeSpec read_long_rotary(Settings& config, int64_t head_dim, int64_t max_positions);

// Gemma 3's, which differ for the blocks with a window.
struct RopeByLayerType {
  RopeSpec full, sliding;
};
RopeByLayerType read_rotary_by_layer_type(Settings& config, int64_t head_dim, int64_t max_positions);

// For models that rotate the other way.
std::shared_ptr<const RopeSpec> reversed(RopeSpec rope);

}  // namespace drover::model
