// What the engine schedules before the head: the parts of a vision tower, the embedding, and each block.
#pragma once

#include "model/layers/lookup.h"
#include "model/spec.h"

namespace drover::model {

class Unit {
 public:
  virtual ~Unit() = default;

  // The named tensors that a recompute starts from, beside the hidden states.
  virtual std::vector<std::string> shared_inputs() const { return {}; }
  // Reads and sets `context.named->values`. Running it again gives the same result.
  virtual void forward(const ForwardContext& context, SavedTensors& saved) const = 0;
  // Adds to the weights' gradients, and turns `context.named->gradients` from those of its outputs into its inputs'.
  virtual void backward(const ForwardContext& context, SavedTensors& saved) const = 0;
};

std::unique_ptr<Unit> build_embedding(const Scope& scope, const ModelSpec& model);
std::unique_ptr<Unit> build_block(const Scope& scope, const BlockSpec& block);

// Declares the token embedding or the head: [vocab_size, hidden_size], with its rows split among tensor-parallel ranks.
params::ParameterId vocab_matrix(const Scope& scope, const ModelSpec& model, params::Role role);

}  // namespace drover::model
