#include "model/layers/norm.h"
#include "model/layers/decode_cache.h"

namespace drover::model {

Norm::Norm(const Scope& scope, const NormSpec& spec, std::optional<int64_t> head_dim, bool is_on_residual)
    : spec_(spec), size_(head_dim.value_or(scope.hidden_size())) {
  if (spec.weight == NormWeight::none) return;
  const auto vector = [&](const std::string& name, float start) {
    return scope.in_module(spec.name).parameter({.name = name,
                                                 .shape = {size_},
                                                 .initialiser = {.value = start},
                                                 .has_partial_gradient = head_dim.has_value(),
                                                 .is_on_residual = is_on_residual});
  };
  weight_ = vector(spec.weight_name, spec.weight == NormWeight::weight ? 1 : 0);
  if (spec.is_layer_norm && spec.layer_norm_has_bias) bias_ = vector("bias", 0);
}

ops::Norm Norm::operands(const ForwardContext& context, const at::Tensor& x) const {
  const auto factors = [&] {
    if (spec_.weight == NormWeight::weight) return context.weights.weight(*weight_);
    at::Tensor ones = x.new_ones({size_}, at::kFloat);
    if (weight_) context.ops.add(context.weights.weight(*weight_), ones);
    return ones;
  };
  const at::Tensor weight = context.cache != nullptr ? context.cache->constant(this, factors) : factors();
  return {spec_.epsilon, spec_.is_layer_norm, weight, bias_ ? context.weights.weight(*bias_) : at::Tensor()};
}

void Norm::forward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out) const {
  if (spec_.is_identity) return context.ops.dropout_add(x, {}, {}, out);
  context.ops.norm_forward(x, operands(context, x), out);
}

at::Tensor Norm::forward(const ForwardContext& context, const at::Tensor& x) const {
  at::Tensor out = context.empty(x, x.size(1));
  forward(context, x, out);
  return out;
}

void Norm::backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                    const at::Tensor& x_grad, bool accumulate) const {
  if (spec_.is_identity) return context.ops.dropout_add(out_grad, accumulate ? x_grad : at::Tensor(), {}, x_grad);
  context.ops.norm_backward(x, operands(context, x), out_grad, x_grad, accumulate, gradient_of(context, weight_),
                            gradient_of(context, bias_));
}

at::Tensor Norm::forward_of_sum(const ForwardContext& context, const at::Tensor& update, const at::Tensor& residual,
                                const ops::Dropout& dropout, const at::Tensor& sum) const {
  if (spec_.is_identity) {
    context.ops.dropout_add(update, residual, dropout, sum);
    return forward(context, sum);
  }
  at::Tensor out = context.empty(sum, sum.size(1));
  context.ops.add_norm_forward(update, residual, dropout, sum, operands(context, sum), out);
  return out;
}

void Norm::forward(const ForwardContext& context, const at::Tensor& x, const ops::RopeTable& rope,
                   const at::Tensor& out) const {
  context.ops.norm_rotary_forward(x, operands(context, x), rope, out);
}

void Norm::backward(const ForwardContext& context, const at::Tensor& x, const ops::RopeTable& rope,
                    const at::Tensor& gradient) const {
  context.ops.norm_rotary_backward(x, operands(context, x), rope, gradient, gradient_of(context, weight_),
                                   gradient_of(context, bias_));
}

}  // namespace drover::model
