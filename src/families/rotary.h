// Rotary frequencies, from the old and the new spelling of their settings.
#pragma once

#include "families/description.h"
#include "families/settings.h"

namespace drover {

RotaryDescription read_rotary(Settings& config, int64_t head_size, int64_t max_positions, double default_theta);

}  // namespace drover
