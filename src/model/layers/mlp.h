// The feed-forward layer, gated or not.
#pragma once

#include "model/layers/layer.h"

namespace drover::model {

struct MlpSpec {
  int64_t intermediate_size = 0;
  kernels::Activation activation = kernels::Activation::silu;
  bool is_gated = true;
  bool bias = false;
  std::vector<std::string> input_names = {"mlp.gate_proj", "mlp.up_proj"};  // One name is one fused matrix.
  std::string output_name = "mlp.down_proj";
  std::optional<params::Initialiser> output_initialiser;  // Unset: the model's.
  float gate_scale = 1;                                   // Before the activation.

  std::unique_ptr<Layer> build(const Scope& scope) const;
  Capabilities capabilities() const { return Capabilities::token_wise(); }
  bool operator==(const MlpSpec&) const = default;
};

}  // namespace drover::model
