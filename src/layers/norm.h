// RMSNorm or LayerNorm, over whole rows or over each head. It keeps nothing: its output is cheap to make again.
#pragma once

#include "layers/pass.h"

namespace drover {

class Norm {
 public:
  Norm(const ModelDescription& model, const ParameterTable& table, const std::string& module)
      : weight_(table.at(module + ".weight")),
        bias_(table.find(module + ".bias")),
        epsilon_(model.norm_epsilon),
        subtract_mean_(model.layer_norm) {}

  void forward(const Pass& pass, const at::Tensor& x, const at::Tensor& out) const {
    pass.ops.norm_forward(x, operands(pass.store), out);
  }

  // In the compute type.
  at::Tensor forward(const Pass& pass, const at::Tensor& x) const {
    at::Tensor out = pass.empty(x, x.size(1));
    forward(pass, x, out);
    return out;
  }

  // Writes or adds to `x_grad`, which may be `out_grad`.
  void backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, const at::Tensor& x_grad,
                bool accumulate) const {
    pass.ops.norm_backward(x, operands(pass.store), out_grad, x_grad, accumulate, pass.store.gradient(weight_),
                           bias_ ? pass.store.gradient(*bias_) : at::Tensor());
  }

 private:
  ops::Norm operands(const Store& store) const {
    return {epsilon_, subtract_mean_, store.weight(weight_), bias_ ? store.weight(*bias_) : at::Tensor()};
  }

  ParameterId weight_;
  std::optional<ParameterId> bias_;
  float epsilon_;
  bool subtract_mean_;
};

}  // namespace drover
