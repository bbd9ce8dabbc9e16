#include "model/layers/branches.h"

#include <ranges>

namespace drover::model {
namespace {

class Branch {
 public:
  Branch(const Scope& scope, const BranchSpec& spec)
      : layer_(spec.layer.build(scope)), input_scale_(spec.input_scale), scale_(spec.scale) {
    if (spec.norm) norm_.emplace(scope, *spec.norm, scope.hidden_size());
    if (spec.post_norm) post_norm_.emplace(scope, *spec.post_norm);
  }

  // Adds to the fp32 `sum`. A norm after the layer needs the whole result, which then only one rank adds.
  void forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved, const at::Tensor& sum) const {
    at::Tensor result = layer_->forward(context, input(context, x), saved);
    if (post_norm_) {
      result = context.all_reduced(result);
      saved.push(result);
      if (!context.ranks.tensor.leads()) return;
      result = post_norm_->forward(context, result);
    }
    context.ops.dropout_add(context.times(result, scale_), sum, {}, sum);
  }

  // Adds to the fp32 `x_grad`.
  void backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad, SavedTensors& saved,
                const at::Tensor& x_grad) const {
    at::Tensor gradient = context.times(out_grad, scale_);
    if (post_norm_) {
      const at::Tensor normalised_grad = std::exchange(gradient, context.empty(x, x.size(1)));
      post_norm_->backward(context, saved.pop(), normalised_grad, gradient, false);
    }
    gradient = context.times(layer_->backward(context, input(context, x), gradient, saved), input_scale_);
    norm_ ? norm_->backward(context, x, gradient, x_grad, true) : context.ops.dropout_add(gradient, x_grad, {}, x_grad);
  }

 private:
  at::Tensor input(const ForwardContext& context, const at::Tensor& x) const {
    return context.times(norm_ ? norm_->forward(context, x) : x, input_scale_);
  }

  std::unique_ptr<Layer> layer_;
  std::optional<Norm> norm_, post_norm_;
  float input_scale_, scale_;
};

class Branches final : public Layer {
 public:
  Branches(const Scope& scope, const BranchesSpec& spec) {
    for (const BranchSpec& branch : spec.branches) branches_.emplace_back(scope, branch);
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    at::Tensor sum = x.new_zeros(x.sizes(), at::kFloat);
    for (const Branch& branch : branches_) branch.forward(context, x, saved, sum);
    return sum;
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    at::Tensor x_grad = x.new_zeros(x.sizes(), at::kFloat);
    for (const Branch& branch : std::views::reverse(branches_)) branch.backward(context, x, out_grad, saved, x_grad);
    return x_grad;
  }

 private:
  std::vector<Branch> branches_;
};

}  // namespace

std::unique_ptr<Layer> BranchesSpec::build(const Scope& scope) const {
  return std::make_unique<Branches>(scope, *this);
}

Capabilities BranchesSpec::capabilities() const {
  Capabilities all = Capabilities::token_wise();
  for (const BranchSpec& branch : branches) all.keep_common(branch.layer.capabilities());
  return all;
}

std::vector<NamedTensorSpec> BranchesSpec::named_tensors() const {
  std::vector<NamedTensorSpec> all;
  for (const BranchSpec& branch : branches) std::ranges::move(branch.layer.named_tensors(), std::back_inserter(all));
  return all;
}

}  // namespace drover::model
