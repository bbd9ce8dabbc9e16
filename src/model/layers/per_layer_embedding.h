// Gemma 4's per-layer embeddings. The embedding unit makes a short vector for each token and block, and a layer at the
// end of each block gates it and adds it to the residual stream.
#pragma once

#include "model/layers/layer.h"
#include "model/layers/linear.h"
#include "model/layers/norm.h"

namespace drover::model {

// It builds the blocks' layer.
struct PerLayerEmbeddingSpec {
  int64_t vocab_size = 0;
  int64_t size = 0;  // For one block.
  int64_t blocks = 0;
  kernels::Activation activation = kernels::Activation::gelu_tanh;
  float norm_epsilon = 1e-6F;

  std::unique_ptr<Layer> build(const Scope& scope) const;
  Capabilities capabilities() const { return Capabilities::token_wise(); }
  std::vector<NamedTensorSpec> named_tensors() const;
  bool operator==(const PerLayerEmbeddingSpec&) const = default;
};

// The embedding unit's part: a table's row, plus a normalised projection of the token's usual embedding.
class PerLayerEmbedding {
 public:
  PerLayerEmbedding(const Scope& scope, const PerLayerEmbeddingSpec& spec, std::optional<int64_t> padding_token);

  void forward(const ForwardContext& context, const at::Tensor& embedded, SavedTensors& saved) const;
  void backward(const ForwardContext& context, const at::Tensor& embedded_grad,
                SavedTensors& saved) const;  // Adds to it.

 private:
  const params::ParameterTable& table_;
  params::ParameterId rows_;
  Linear projection_;
  Norm norm_;
  double table_scale_;
  std::optional<int64_t> padding_token_;
};

}  // namespace drover::model
