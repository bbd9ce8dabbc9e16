#include "model/experts/experts.h"

#include <cmath>

#include "model/experts/routed_experts.h"
#include "model/layers/gate.h"

namespace drover::model {
namespace {

class SharedExpert {
 public:
  SharedExpert(const Scope& scope, const MlpSpec& mlp, const std::string& gate_name) : mlp_(mlp.build(scope)) {
    if (!gate_name.empty())
      gate_.emplace(scope, LinearSpec{{gate_name}, {params::Dimension::whole(1)}, scope.hidden()});
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const {
    at::Tensor result = mlp_->forward(context, x, saved);
    if (!gate_) return result;
    const at::Tensor gate = gate_->forward(context, x);
    saved.push(result);
    saved.push(gate);
    return gated(context, result, gate, kernels::Activation::sigmoid);
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const {
    if (!gate_) return mlp_->backward(context, x, out_grad, saved);
    const at::Tensor gate = saved.pop();
    const at::Tensor result_grad =
        gated_backward(context, saved.pop(), gate, kernels::Activation::sigmoid, out_grad, gate);
    at::Tensor x_grad = mlp_->backward(context, x, result_grad, saved);
    context.ops.add(gate_->backward(context, x, gate), x_grad);
    return x_grad;
  }

 private:
  std::unique_ptr<Layer> mlp_;
  std::optional<Linear> gate_;
};

// The norm and the latent layers are linear in what they pass on, so each tensor-parallel rank applies them to its
// part.
class Experts final : public Layer {
 public:
  Experts(const Scope& scope, const ExpertsSpec& spec) : router_(scope, spec), routed_(scope, spec) {
    if (spec.input_norm) norm_.emplace(scope, *spec.input_norm, scope.hidden_size());
    if (spec.shared) shared_.emplace(scope, *spec.shared, spec.shared_gate_name);
    if (!spec.latent_size) return;
    const params::Dimension latent = params::Dimension::whole(*spec.latent_size);
    to_latent_.emplace(scope.in_module(spec.latent_name), LinearSpec{{"fc1_latent_proj"}, {latent}, scope.hidden()});
    from_latent_.emplace(scope.in_module(spec.latent_name), LinearSpec{{"fc2_latent_proj"}, {scope.hidden()}, latent});
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const Router::Routing routing = router_.forward(context, x, saved);
    at::Tensor input = normalised(context, x);
    if (to_latent_) input = to_latent_->forward(context, input);
    at::Tensor out = routed_.forward(context, input, routing, saved);
    if (from_latent_) {
      out = out.to(x.scalar_type());
      saved.push(input);
      saved.push(out);
      out = from_latent_->forward(context, out);
    }
    if (shared_) context.ops.dropout_add(shared_->forward(context, x, saved), out, {}, out);
    return out;
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    const at::Tensor through_shared = shared_ ? shared_->backward(context, x, out_grad, saved) : at::Tensor();
    const at::Tensor input = normalised(context, x);
    const at::Tensor routed_grad = from_latent_ ? from_latent_->backward(context, saved.pop(), out_grad) : out_grad;
    auto [x_grad, weights_grad] = routed_.backward(context, to_latent_ ? saved.pop() : input, routed_grad, saved);
    if (to_latent_) x_grad = to_latent_->backward(context, input, x_grad.to(x.scalar_type())).to(at::kFloat);
    if (norm_) norm_->backward(context, x, x_grad, x_grad, false);
    if (shared_) context.ops.dropout_add(through_shared, x_grad, {}, x_grad);
    router_.backward(context, x, weights_grad, x_grad, saved);
    return x_grad;
  }

 private:
  at::Tensor normalised(const ForwardContext& context, const at::Tensor& x) const {
    return norm_ ? norm_->forward(context, x) : x;
  }

  Router router_;
  RoutedExperts routed_;
  std::optional<Norm> norm_;
  std::optional<SharedExpert> shared_;
  std::optional<Linear> to_latent_, from_latent_;
};

}  // namespace

int64_t ExpertsSpec::capacity(int64_t sequence_tokens) const {
  if (!capacity_factor) return sequence_tokens;
  const double even = static_cast<double>(sequence_tokens * per_token) / static_cast<double>(count);
  constexpr double rounding = 1e-9;  // 1.1 x 10 is 11, not 12.
  return static_cast<int64_t>(std::ceil(std::min<double>(*capacity_factor * even * (1 - rounding), sequence_tokens)));
}

std::unique_ptr<Layer> ExpertsSpec::build(const Scope& scope) const { return std::make_unique<Experts>(scope, *this); }

std::vector<NamedTensorSpec> ExpertsSpec::named_tensors() const {
  using enum NamedTensorSpec::Rows;
  constexpr auto sum = NamedTensorSpec::Kind::accumulator;
  return {{router_sums::choices, sum, sequences, count, false},
          {router_sums::probabilities, sum, sequences, count, true},
          {router_sums::block_choices, sum, blocks, count, false},
          {router_sums::dropped, sum, one, 1, false}};
}

}  // namespace drover::model
