// The reference kernels of activations. They compute in fp32.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>
#include <ATen/ops/softplus.h>

#include "backend/ops/operations.h"

namespace drover::ops {
namespace {

using kernels::Activation;
using kernels::swiglu_alpha;
using kernels::swiglu_limit;

const char* gelu_form(Activation function) { return function == Activation::gelu_tanh ? "tanh" : "none"; }

at::Tensor activate(const at::Tensor& x, Activation function) {
  if (function == Activation::silu) return at::silu(x);
  if (function == Activation::sigmoid) return x.sigmoid();
  if (function == Activation::clamped_swiglu) return at::silu(x.clamp_max(swiglu_limit) * swiglu_alpha) / swiglu_alpha;
  if (function == Activation::relu_squared) return x.relu().square();
  return function == Activation::relu ? x.relu() : at::gelu(x, gelu_form(function));
}

at::Tensor activate_backward(const at::Tensor& out_grad, const at::Tensor& x, Activation function) {
  if (function == Activation::silu) return at::silu_backward(out_grad, x);
  if (function == Activation::sigmoid) return at::sigmoid_backward(out_grad, x.sigmoid());
  if (function == Activation::clamped_swiglu)
    return at::silu_backward(out_grad, x * swiglu_alpha) * (x <= swiglu_limit);
  if (function == Activation::relu_squared) return x.relu().mul_(out_grad).mul_(2);
  return function == Activation::relu ? out_grad * (x > 0) : at::gelu_backward(out_grad, x, gelu_form(function));
}

// What a gate multiplies.
at::Tensor gated_factor(const at::Tensor& up, Activation function) {
  return function == Activation::clamped_swiglu ? up.clamp(-swiglu_limit, swiglu_limit) + 1 : up;
}

at::Tensor activated(const at::Tensor& x, Activation function, bool gated) {
  const std::vector<at::Tensor> parts = x.to(at::kFloat).chunk(gated ? 2 : 1, 1);
  return gated ? activate(parts[0], function) * gated_factor(parts[1], function) : activate(parts[0], function);
}

at::Tensor xielu_negative_part(const at::Tensor& x, const Xielu& xielu) {
  return x.minimum(xielu.epsilon).expm1().sub(x).masked_fill_(x > 0, 0);
}

}  // namespace

void Operations::activation_forward(const at::Tensor& x, Activation function, bool gated, const at::Tensor& out) const {
  out.copy_(activated(x, function, gated));
}

void Operations::activation_backward(const at::Tensor& x, Activation function, bool gated, const at::Tensor& out_grad,
                                     const at::Tensor& x_grad) const {
  const std::vector<at::Tensor> parts = x.to(at::kFloat).chunk(gated ? 2 : 1, 1);
  const at::Tensor incoming = out_grad.to(at::kFloat);
  if (!gated) {
    x_grad.copy_(activate_backward(incoming, parts[0], function));
    return;
  }
  const at::Tensor up_grad = incoming * activate(parts[0], function);
  if (function == Activation::clamped_swiglu) up_grad.mul_(parts[1].abs() <= swiglu_limit);
  x_grad.copy_(
      at::cat({activate_backward(incoming * gated_factor(parts[1], function), parts[0], function), up_grad}, 1));
}

void Operations::weighted_activation_forward(const at::Tensor& x, Activation function, const at::Tensor& weights,
                                             const at::Tensor& out) const {
  out.copy_(activated(x, function, is_gated(x, out)) * weights);
}

void Operations::weighted_activation_backward(const at::Tensor& x, Activation function, const at::Tensor& weights,
                                              const at::Tensor& out_grad, const at::Tensor& weights_grad) const {
  weights_grad.copy_(activated(x, function, is_gated(x, out_grad)).mul_(out_grad).sum(1, true));
  Operations::activation_backward(x, function, is_gated(x, out_grad), out_grad * weights, x);
}

void Operations::xielu_forward(const at::Tensor& x, const Xielu& xielu, const at::Tensor& out) const {
  const at::Tensor in = x.to(at::kFloat);
  const at::Tensor result = xielu_negative_part(in, xielu) * (xielu.beta + at::softplus(xielu.alpha_n));
  out.copy_(result.addcmul_(in.clamp_min(0).square(), at::softplus(xielu.alpha_p)).addcmul_(in, xielu.beta));
}

void Operations::xielu_backward(const at::Tensor& x, const Xielu& xielu, const at::Tensor& out_grad,
                                const at::Tensor& alpha_p_grad, const at::Tensor& alpha_n_grad) const {
  const at::Tensor in = x.to(at::kFloat);
  if (alpha_p_grad.defined())
    alpha_p_grad.addcmul_(in.clamp_min(0).square_().mul_(out_grad).sum(), xielu.alpha_p.sigmoid());
  if (alpha_n_grad.defined())
    alpha_n_grad.addcmul_(xielu_negative_part(in, xielu).mul_(out_grad).sum(), xielu.alpha_n.sigmoid());
  const at::Tensor slope = in.exp().masked_fill_(in > xielu.epsilon, 0).sub_(1).masked_fill_(in > 0, 0);
  slope.mul_(xielu.beta + at::softplus(xielu.alpha_n)).addcmul_(in.clamp_min(0), at::softplus(xielu.alpha_p), 2);
  x.copy_(slope.add_(xielu.beta).mul_(out_grad));
}

}  // namespace drover::ops
