// LFM2's gated short convolution: out_proj(C * conv(B * x)), where B, C and x come from in_proj. The convolution is
// causal and depthwise.
#pragma once

#include "model/layers/layer.h"

namespace drover::model {

// It has no capabilities: a token needs the ones just before it in its own document.
struct ShortConvSpec {
  int64_t kernel_size = 3;
  bool bias = false;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  Capabilities capabilities() const { return {.shared_prefixes = true, .context_parallel = true}; }
  bool operator==(const ShortConvSpec&) const = default;
};

}  // namespace drover::model
