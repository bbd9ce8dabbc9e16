// The tensors that pass between units. The engine saves, offloads and sends them by name, without knowing what they
// are.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

namespace drover::model {

constexpr const char* hidden_states = "hidden_states";  // The residual stream.

// What the vision tower gives each image token, for the embedding and then for each block that adds to it. The last row
// stands for all text tokens, and is zero.
constexpr const char* image_features = "image_features";

// Declares one. All are fp32, and so are their gradients. All but the hidden states start at zero.
struct NamedTensorSpec {
  enum class Rows { tokens, sequences, blocks, one, image_tokens };
  enum class Kind {
    // Units read or replace it, and never change it in place. A unit that is recomputed saves it as an input.
    activation,
    // Units add to it, except in a recompute. The loss reads it and may set its gradient.
    accumulator,
  };

  std::string name;
  Kind kind = Kind::activation;
  Rows rows = Rows::tokens;
  int64_t columns = 0;
  bool has_gradient = true;
};

// Those of one micro-batch.
struct NamedTensors {
  std::map<std::string, at::Tensor> values;
  std::map<std::string, at::Tensor> gradients;
};

}  // namespace drover::model
