#include "model/layers/clipped_linear.h"

namespace drover::model {

ClippedLinear::ClippedLinear(const Scope& scope, LinearSpec spec) : gives_partial_sums_(spec.input.is_split()) {
  const LinearStyle::Wrapper wrapper = scope.linears().wrapper;
  if (wrapper != LinearStyle::Wrapper::clipping) {
    for (std::string& name : spec.names) name += wrapper == LinearStyle::Wrapper::plain ? ".linear" : "";
    plain_.emplace(scope, spec);
    return;
  }
  for (int64_t column = 0; const std::string& name : spec.names) {
    const Scope inner = scope.in_module(name);
    const auto bound = [&](const std::string& buffer, float start) {
      return inner.parameter({.name = buffer,
                              .shape = {1},
                              .initialiser = {.value = start},
                              .policy = {.is_buffer = true, .is_exported_in_fp32 = true},
                              .file = {.is_scalar = true}});
    };
    const auto bounds = [&](const std::string& side) {
      return Bounds{bound(side + "_min", -INFINITY), bound(side + "_max", INFINITY)};
    };
    const params::Dimension& output = spec.outputs[modules_.size()];
    modules_.push_back({Linear(inner, {{"linear"}, {output}, spec.input}),
                        bounds("input"),
                        bounds("output"),
                        {column, scope.local(output).count}});
    column = modules_.back().columns.end();
  }
}

at::Tensor ClippedLinear::Bounds::clamp(const ForwardContext& context, const at::Tensor& x) const {
  return context.ops.clamp(x, context.weights.weight(low), context.weights.weight(high));
}

void ClippedLinear::Bounds::backward(const ForwardContext& context, const at::Tensor& x,
                                     const at::Tensor& gradient) const {
  context.ops.clamp_backward(x, context.weights.weight(low), context.weights.weight(high), gradient);
}

// Only the whole sum can be clamped.
at::Tensor ClippedLinear::unclamped(const ForwardContext& context, const Module& module,
                                    const at::Tensor& input) const {
  const at::Tensor out = module.linear.forward(context, input);
  return gives_partial_sums_ ? context.all_reduced(out) : out;
}

at::Tensor ClippedLinear::forward(const ForwardContext& context, const at::Tensor& x) const {
  if (plain_) return plain_->forward(context, x);
  at::Tensor out = context.empty(x, modules_.back().columns.end());
  for (const Module& module : modules_) {
    out.narrow(1, module.columns.first, module.columns.count)
        .copy_(module.output.clamp(context, unclamped(context, module, module.input.clamp(context, x))));
  }
  if (gives_partial_sums_ && !context.ranks.tensor.leads()) out.zero_();
  return out;
}

at::Tensor ClippedLinear::backward(const ForwardContext& context, const at::Tensor& x,
                                   const at::Tensor& out_grad) const {
  if (plain_) return plain_->backward(context, x, out_grad);
  at::Tensor x_grad = x.new_zeros(x.sizes());
  for (const Module& module : modules_) {
    const at::Tensor input = module.input.clamp(context, x);
    const at::Tensor gradient =
        out_grad.narrow(1, module.columns.first, module.columns.count).clone(at::MemoryFormat::Contiguous);
    module.output.backward(context, unclamped(context, module, input), gradient);
    const at::Tensor input_grad = module.linear.backward(context, input, gradient);
    module.input.backward(context, x, input_grad);
    context.ops.add(input_grad, x_grad);
  }
  return x_grad;
}

}  // namespace drover::model
