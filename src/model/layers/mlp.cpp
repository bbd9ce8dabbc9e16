#include "model/layers/mlp.h"

#include "model/layers/clipped_linear.h"
#include "model/layers/linear.h"

namespace drover::model {
namespace {

at::Tensor activate(const ForwardContext& context, const at::Tensor& projected, kernels::Activation function,
                    bool is_gated) {
  at::Tensor out = context.empty(projected, projected.size(1) / (is_gated ? 2 : 1));
  context.ops.activation_forward(projected, function, is_gated, out);
  return out;
}

class Mlp final : public Layer {
 public:
  Mlp(const Scope& scope, const MlpSpec& spec, const params::Dimension& intermediate)
      : input_(scope, {spec.input_names, std::vector(spec.is_gated ? 2 : 1, intermediate), scope.hidden(), spec.bias}),
        output_(scope, {{spec.output_name}, {scope.hidden()}, intermediate, spec.bias, spec.output_initialiser}),
        activation_(spec.activation),
        is_gated_(spec.is_gated),
        gate_scale_(spec.gate_scale) {}

  // Saves only the activation's input.
  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const at::Tensor projected = input_.forward(context, x);  // [tokens, up] or [tokens, gate + up]
    scale_gate(context, projected);
    saved.push(projected);
    return output_.forward(context, activate(context, projected, activation_, is_gated_));
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    const at::Tensor projected = saved.pop();
    const at::Tensor activated_grad =
        output_.backward(context, activate(context, projected, activation_, is_gated_), out_grad);
    const at::Tensor& projected_grad = projected;  // Written over it.
    context.ops.activation_backward(projected, activation_, is_gated_, activated_grad, projected_grad);
    scale_gate(context, projected_grad);
    return input_.backward(context, x, projected_grad);
  }

 private:
  void scale_gate(const ForwardContext& context, const at::Tensor& projected) const {
    if (gate_scale_ != 1) context.ops.scale(projected.slice(1, 0, projected.size(1) / 2), gate_scale_);
  }

  ClippedLinear input_;
  ClippedLinear output_;
  kernels::Activation activation_;
  bool is_gated_;
  float gate_scale_;
};

}  // namespace

std::unique_ptr<Layer> MlpSpec::build(const Scope& scope) const {
  return std::make_unique<Mlp>(scope, *this, params::Dimension::divided(intermediate_size));
}

}  // namespace drover::model
