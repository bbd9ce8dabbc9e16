#include "model/layers/mamba2.h"

#include "model/layers/gate.h"
#include "model/layers/linear.h"

namespace drover::model {
namespace {

// RMSNorm of each group of columns, with a weight for every column.
class GroupNorm {
 public:
  GroupNorm(const Scope& scope, const params::Dimension& columns, int64_t groups, float epsilon)
      : width_(columns.size / groups),
        epsilon_(epsilon),
        weight_(scope.parameter({.name = "norm.weight",
                                 .shape = {columns.size},
                                 .initialiser = {.value = 1},
                                 .row_parts = std::vector(columns.is_split() ? 1 : 0, columns),
                                 .has_partial_gradient = !columns.is_split()})) {}

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x) const {
    at::Tensor out = context.empty(x, x.size(1));
    for (int64_t first = 0; first < x.size(1); first += width_)
      context.ops.norm_forward(group(x, first), operands(context, first), group(out, first));
    return out;
  }

  // In place.
  void backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& gradient) const {
    const at::Tensor weight_grad = context.weights.gradient(weight_);
    for (int64_t first = 0; first < x.size(1); first += width_) {
      context.ops.norm_backward(group(x, first), operands(context, first), group(gradient, first),
                                group(gradient, first), false,
                                weight_grad.defined() ? group(weight_grad, first) : weight_grad, {});
    }
  }

 private:
  at::Tensor group(const at::Tensor& x, int64_t first) const { return x.narrow(-1, first, width_); }
  ops::Norm operands(const ForwardContext& context, int64_t first) const {
    return {epsilon_, false, group(context.weights.weight(weight_), first)};
  }

  int64_t width_;
  float epsilon_;
  params::ParameterId weight_;
};

// Tensor-parallel ranks divide the groups. A layer of one group runs on the first rank alone.
class Mamba2 final : public Layer {
 public:
  Mamba2(const Scope& scope, const Mamba2Spec& spec, const params::Dimension& keys, const params::Dimension& values,
         const params::Dimension& heads)
      : spec_(spec),
        is_split_(keys.is_split()),
        input_(scope, {{"in_proj"}, {values, values, keys, keys, heads}, scope.hidden(), spec.input_bias}),
        recurrence_(scope, spec.recurrence, Recurrence::Rule::mamba, keys, values, heads),
        output_(scope, {.names = {"out_proj"},
                        .outputs = {scope.hidden()},
                        .input = values,
                        .bias = spec.output_bias,
                        .takes_lora = spec.output_takes_lora}) {
    if (spec.norm_epsilon) norm_.emplace(scope, values, spec.recurrence.key_heads, *spec.norm_epsilon);
    for (const params::Dimension& part : {values, values, keys, keys, heads}) sizes_.push_back(scope.local(part).count);
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    if (is_idle(context)) return x.new_zeros(x.sizes());
    const at::Tensor projected = input_.forward(context, x);
    apply_multipliers(context, projected);
    const auto [inputs, gate] = split(projected);
    const at::Tensor mixed = recurrence_.forward(context, inputs);
    saved.push(projected);
    saved.push(mixed);
    const at::Tensor result = gated(context, normalised_if(true, context, mixed), gate, silu);
    return output_.forward(context, normalised_if(false, context, result));
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    if (is_idle(context)) return x.new_zeros(x.sizes());
    at::Tensor mixed = saved.pop();
    const at::Tensor projected = saved.pop();  // Its gradient is written over it.
    const auto [inputs, gate] = split(projected);
    const at::Tensor mixed_grad = through_output(context, std::exchange(mixed, {}), gate, out_grad);
    recurrence_.backward(context, inputs, mixed_grad);
    apply_multipliers(context, projected);
    return input_.backward(context, x, projected);
  }

 private:
  static constexpr kernels::Activation silu = kernels::Activation::silu;

  bool is_idle(const ForwardContext& context) const { return !is_split_ && !context.ranks.tensor.leads(); }
  bool normalises(bool before_gate) const { return norm_ && before_gate == spec_.normalises_before_gate; }

  at::Tensor normalised_if(bool before_gate, const ForwardContext& context, const at::Tensor& x) const {
    return normalises(before_gate) ? norm_->forward(context, x) : x;
  }

  at::Tensor through_output(const ForwardContext& context, const at::Tensor& mixed, const at::Tensor& gate,
                            const at::Tensor& out_grad) const {
    const at::Tensor ungated = normalised_if(true, context, mixed), result = gated(context, ungated, gate, silu);
    at::Tensor gradient = output_.backward(context, normalised_if(false, context, result), out_grad);
    if (normalises(false)) norm_->backward(context, result, gradient);
    gradient = gated_backward(context, ungated, gate, silu, gradient, gate);
    if (normalises(true)) norm_->backward(context, mixed, gradient);
    return gradient;
  }

  void apply_multipliers(const ForwardContext& context, const at::Tensor& projected) const {
    for (int64_t part = 0, first = 0; part < std::ssize(sizes_); first += sizes_[part++]) {
      if (spec_.multipliers[part] != 1)
        context.ops.scale(projected.narrow(1, first, sizes_[part]), spec_.multipliers[part]);
    }
  }

  // The recurrence's inputs, and the gate.
  std::pair<Recurrence::Inputs, at::Tensor> split(const at::Tensor& projected) const {
    const std::vector<at::Tensor> parts = projected.split_with_sizes(sizes_, 1);
    return {{.q = parts[3], .k = parts[2], .v = parts[1], .time_step = parts[4]}, parts[0]};
  }

  Mamba2Spec spec_;
  bool is_split_;
  Linear input_;
  Recurrence recurrence_;
  Linear output_;
  std::optional<GroupNorm> norm_;
  std::vector<int64_t> sizes_;
};

}  // namespace

std::unique_ptr<Layer> Mamba2Spec::build(const Scope& scope) const {
  const int64_t groups = recurrence.key_heads;
  const auto divided = [&](int64_t size) {
    return groups > 1 ? params::Dimension::in_units(size, groups) : params::Dimension::whole(size);
  };
  return std::make_unique<Mamba2>(scope.in_module(name), *this, divided(groups * recurrence.key_dim),
                                  divided(recurrence.heads * recurrence.value_dim), divided(recurrence.heads));
}

}  // namespace drover::model
