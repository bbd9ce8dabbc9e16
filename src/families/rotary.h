// Rotary frequencies, from the old and the new spelling of their settings.
#pragma once

#include "families/description.h"
#include "families/settings.h"

namespace drover {

RotaryDescription read_rotary(Settings& config, int64_t head_size, int64_t max_positions, double default_theta);

// Phi-3's: it may turn only a part of each head, and its only scaling is LongRoPE.
RotaryDescription read_long_rotary(Settings& config, int64_t head_size, int64_t max_positions);

// Gemma 3's, which differ for the blocks with a window.
void read_rotary_by_layer_type(Settings& config, ModelDescription& model);

}  // namespace drover
