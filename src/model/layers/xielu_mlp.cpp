#include "model/layers/xielu_mlp.h"

#include <cmath>

#include "model/layers/linear.h"

namespace drover::model {
namespace {

class XieluMlp final : public Layer {
 public:
  XieluMlp(const Scope& scope, const params::Dimension& intermediate)
      : input_(scope, {{"up_proj"}, {intermediate}, scope.hidden()}),
        output_(scope, {{"down_proj"}, {scope.hidden()}, intermediate}),
        alpha_p_(trained(scope, "act_fn.alpha_p", 0.8F)),
        alpha_n_(trained(scope, "act_fn.alpha_n", 0.3F)),
        beta_(constant(scope, "act_fn.beta", 0.5F)),
        epsilon_(constant(scope, "act_fn.eps", -1e-6F)) {}

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const at::Tensor projected = input_.forward(context, x);
    saved.push(projected);
    return output_.forward(context, activate(context, projected));
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    const at::Tensor projected = saved.pop();  // Its gradient is written over it.
    const at::Tensor activated_grad = output_.backward(context, activate(context, projected), out_grad);
    context.ops.xielu_backward(projected, operands(context), activated_grad, context.weights.gradient(alpha_p_),
                               context.weights.gradient(alpha_n_));
    return input_.backward(context, x, projected);
  }

 private:
  // `start` is its softplus.
  static params::ParameterId trained(const Scope& scope, const std::string& name, float start) {
    return scope.parameter({.name = name,
                            .shape = {1},
                            .initialiser = {.value = std::log(std::expm1(start))},
                            .has_partial_gradient = true});
  }
  static params::ParameterId constant(const Scope& scope, const std::string& name, float value) {
    return scope.parameter({.name = name,
                            .shape = {1},
                            .initialiser = {.value = value},
                            .policy = {.is_buffer = true},
                            .file = {.is_scalar = true}});
  }

  ops::Xielu operands(const ForwardContext& context) const {
    return {context.weights.weight(alpha_p_), context.weights.weight(alpha_n_), context.weights.weight(beta_),
            context.weights.weight(epsilon_)};
  }

  at::Tensor activate(const ForwardContext& context, const at::Tensor& projected) const {
    at::Tensor out = context.empty(projected, projected.size(1));
    context.ops.xielu_forward(projected, operands(context), out);
    return out;
  }

  Linear input_;
  Linear output_;
  params::ParameterId alpha_p_;
  params::ParameterId alpha_n_;
  params::ParameterId beta_;
  params::ParameterId epsilon_;
};

}  // namespace

std::unique_ptr<Layer> XieluMlpSpec::build(const Scope& scope) const {
  return std::make_unique<XieluMlp>(scope.in_module("mlp"), params::Dimension::divided(intermediate_size));
}

}  // namespace drover::model
