// x times an activation of a gate, which has a column for each of x's or a single one. All are in the compute type.
#pragma once

#include "model/layers/forward_context.h"

namespace drover::model {

inline at::Tensor activated(const ForwardContext& context, const at::Tensor& x, kernels::Activation function) {
  at::Tensor out = context.empty(x, x.size(1));
  context.ops.activation_forward(x, function, false, out);
  return out;
}

inline at::Tensor gated(const ForwardContext& context, const at::Tensor& x, const at::Tensor& gate,
                        kernels::Activation function) {
  return context.ops.multiply(x, activated(context, gate, function));
}

// Returns the gradient of `x`, and writes that of the gate, which may be over the gate.
inline at::Tensor gated_backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& gate,
                                 kernels::Activation function, const at::Tensor& out_grad,
                                 const at::Tensor& gate_grad) {
  at::Tensor x_grad = gated(context, out_grad, gate, function), factor_grad = context.ops.multiply(out_grad, x);
  if (gate.size(1) != x.size(1)) factor_grad = context.ops.column_sums(factor_grad.t()).unsqueeze(1);
  context.ops.activation_backward(gate, function, false, factor_grad, gate_grad);
  return x_grad;
}

}  // namespace drover::model
