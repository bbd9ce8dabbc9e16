// Layers side by side on one input, whose results are summed. Each may have norms and multipliers of its own.
#pragma once

#include "model/layers/layer.h"
#include "model/layers/norm.h"

namespace drover::model {

// scale x post_norm(layer(input_scale x norm(x)))
struct BranchSpec {
  LayerSpec layer;
  std::optional<NormSpec> norm, post_norm;
  float input_scale = 1;
  float scale = 1;

  bool operator==(const BranchSpec&) const = default;
};

struct BranchesSpec {
  std::vector<BranchSpec> branches;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  Capabilities capabilities() const;
  std::vector<NamedTensorSpec> named_tensors() const;
  bool operator==(const BranchesSpec&) const = default;
};

}  // namespace drover::model
