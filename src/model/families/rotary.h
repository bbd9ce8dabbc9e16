// Rotary frequencies, from the old and the new spelling of their settings.
#pragma once

#include "model/families/settings.h"
#include "model/layers/rope.h"

namespace drover::model {

RopeSpec read_rotary(Settings& config, int64_t head_dim, int64_t max_positions, double default_theta);

// For a family that may rotate only a part of each head.
RopeSpec read_partial_rotary(Settings& config, int64_t head_dim, int64_t max_positions, double default_share,
                             double default_theta = 10000);

// Hunyuan's: the type `dynamic` with an `alpha` only raises the base.
RopeSpec read_ntk_rotary(Settings& config, int64_t head_dim, int64_t max_positions);

// Throws if the config has none, for a family whose default is scaled.
void require_rotary_scaling(Settings& config);
// Mistral's growth of queries with their position.
void read_query_growth(Settings& config, RopeSpec& rope);
// What YaRN multiplies latent attention's softmax scale by.
float yarn_softmax_factor(Settings& config);

// Phi-3's: it may rotate only a part of each head, and its only scaling is LongRoPE.
RopeSpec read_long_rotary(Settings& config, int64_t head_dim, int64_t max_positions);

// Those that differ for the blocks with a window.
struct RopeByLayerType {
  RopeSpec full, sliding;
};
struct RopeOfLayerType {
  int64_t head_dim = 0;
  double default_theta = 0;
};
RopeByLayerType read_rotary_by_layer_type(Settings& config, const RopeOfLayerType& full, const RopeOfLayerType& sliding,
                                          int64_t max_positions);

// For models that rotate the other way.
std::shared_ptr<const RopeSpec> reversed(RopeSpec rope);

}  // namespace drover::model
