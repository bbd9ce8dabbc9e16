// The feed-forward layer, gated or not.
#pragma once

#include "layers/linear.h"

namespace drover {

// With `gated`, `projected` is [tokens, gate + up], and the result half as wide.
inline at::Tensor activate(const Pass& pass, const at::Tensor& projected, kernels::Activation function, bool gated) {
  at::Tensor out = pass.empty(projected, projected.size(1) / (gated ? 2 : 1));
  pass.ops.activation_forward(projected, function, gated, out);
  return out;
}

class Mlp {
 public:
  Mlp(const ModelDescription& model, const ParameterTable& table, int64_t block)
      : input_(table, model.names.in_block(block, model.names.mlp_input)),
        output_(table, {model.names.in_block(block, model.names.mlp_output)}),
        activation_(model.activation),
        gated_(model.gated_mlp) {}

  // Keeps only the activation's input. `x` is not kept: backward is given it again.
  at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const {
    const at::Tensor projected = input_.forward(pass, x);  // [tokens, width] or [tokens, gate + up]
    tape.push(projected);
    return output_.forward(pass, activate(pass, projected, activation_, gated_));
  }

  at::Tensor backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, Tape& tape) const {
    const at::Tensor projected = tape.pop();
    const at::Tensor activated_grad = output_.backward(pass, activate(pass, projected, activation_, gated_), out_grad);
    const at::Tensor& projected_grad = projected;  // Written over it.
    pass.ops.activation_backward(projected, activation_, gated_, activated_grad, projected_grad);
    return input_.backward(pass, x, projected_grad);
  }

 private:
  Linear input_;
  Linear output_;
  kernels::Activation activation_;
  bool gated_;
};

}  // namespace drover
