// The LoRA matrices of a linear layer's modules, or of the head.
//
// The modules' A matrices are multiplied as one, unless each has its own dropout masks. The second matmul of each pass
// is a low-rank term of the base matmul, so that a kernel can do both while the result is in its registers.
#pragma once

#include <functional>

#include "model/layers/matmuls.h"
#include "params/parameter_table.h"

namespace drover::model {

class Lora {
 public:
  struct Adapter {
    params::ParameterId a, b;
    Range columns;
    Range ranks;  // Its rows of the stacked A.
    DropoutSite dropout;
    float scale;
    std::optional<params::ParameterId> magnitude;  // With DoRA, which dora.h applies.
  };

  explicit Lora(const params::ParameterTable& table) : table_(&table) {}

  // Does nothing if `module` has no adapter. `columns` are the module's, in the layer's result.
  void add(const std::string& module, const Range& columns);
  bool empty() const { return adapters_.empty(); }
  const std::vector<Adapter>& adapters() const { return adapters_; }
  std::vector<params::ParameterId> parameters() const;
  bool is_dora() const { return !empty() && adapters_.front().magnitude; }
  bool drops(const ForwardContext& context) const {
    return table_->lora().dropout > 0 && context.dropout_keys.defined();
  }

  // The low-rank terms of the layer's forward matmul.
  std::vector<ops::LowRank> forward(const Matmuls& matmuls, const at::Tensor& x, bool is_recomputed = false) const;
  // Adds to the gradients of its matrices, and returns that of `x`. `base` computes the layer's own part of that, with
  // the given terms. `scale` is that of the layer's matmuls.
  at::Tensor backward(const Matmuls& matmuls, const at::Tensor& x, const at::Tensor& out_grad, float scale,
                      const std::function<at::Tensor(std::span<const ops::LowRank>)>& base) const;

  // Adds B A to the layer's [outputs, inputs] matrix.
  void merge_into(const ForwardContext& context, const at::Tensor& matrix) const;

 private:
  const params::ParameterTable* table_;
  std::vector<Adapter> adapters_;
  Matmuls::Ids stacked_a_;
};

}  // namespace drover::model
