// Rotary position embeddings.
#pragma once

#include "model/layers/forward_context.h"

namespace drover::model {

struct RopeSpec {
  std::vector<float> inverse_frequencies;  // One for each pair of features that rotates, from the head's start.
  float magnitude = 1;                     // Multiplies cos and sin.
  // LongRoPE: a document that reaches position `long_from` has these frequencies throughout. Empty without it.
  std::vector<float> long_inverse_frequencies;
  int64_t long_from = 0;

  bool operator==(const RopeSpec&) const = default;
};

// For the context's tokens. Layers with the same RopeSpec object share one table.
const ops::RopeTable& rope_table(const ForwardContext& context, const RopeSpec& rope);

}  // namespace drover::model
