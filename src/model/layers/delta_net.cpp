#include "model/layers/delta_net.h"

#include "model/layers/gate.h"
#include "model/layers/linear.h"
#include "model/layers/norm.h"

namespace drover::model {
namespace {

// Tensor-parallel ranks divide the key heads.
class DeltaNet final : public Layer {
 public:
  DeltaNet(const Scope& scope, const DeltaNetSpec& spec, const params::Dimension& keys, const params::Dimension& values,
           const params::Dimension& heads)
      : input_(scope, input_of(scope, spec, {keys, keys, values, values, heads, heads})),
        recurrence_(scope, spec.recurrence, Recurrence::Rule::delta, keys, values, heads),
        norm_(scope, {.name = "norm", .epsilon = spec.norm_epsilon}, spec.recurrence.value_dim),
        output_(scope, {{"out_proj"}, {scope.hidden()}, values}) {
    for (const params::Dimension& part : {keys, keys, values, values, heads, heads})
      sizes_.push_back(scope.local(part).count);
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const at::Tensor projected = input_.forward(context, x);
    const auto [inputs, gate] = split(projected);
    const at::Tensor mixed = recurrence_.forward(context, inputs);
    saved.push(projected);
    saved.push(mixed);
    return output_.forward(context, gated(context, norm_.forward(context, mixed), gate, silu));
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    at::Tensor mixed = saved.pop();
    const at::Tensor projected = saved.pop();  // Its gradient is written over it.
    const auto [inputs, gate] = split(projected);
    at::Tensor normalised = norm_.forward(context, mixed);
    at::Tensor gradient = output_.backward(context, gated(context, normalised, gate, silu), out_grad);
    gradient = gated_backward(context, std::exchange(normalised, {}), gate, silu, gradient, gate);
    norm_.backward(context, std::exchange(mixed, {}), gradient, gradient, false);
    recurrence_.backward(context, inputs, gradient);
    return input_.backward(context, x, projected);
  }

 private:
  static constexpr kernels::Activation silu = kernels::Activation::silu;

  static LinearSpec input_of(const Scope& scope, const DeltaNetSpec& spec,
                             const std::vector<params::Dimension>& outputs) {
    if (spec.is_grouped_in_files) {
      return {.names = {"in_proj_qkvz", "in_proj_ba"},
              .outputs = outputs,
              .input = scope.hidden(),
              .row_groups = spec.recurrence.key_heads,
              .outputs_per_name = {4, 2}};
    }
    return {.names = {"in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"},
            .outputs = outputs,
            .input = scope.hidden(),
            .outputs_per_name = {3, 1, 1, 1}};
  }

  // The recurrence's inputs, and the gate.
  std::pair<Recurrence::Inputs, at::Tensor> split(const at::Tensor& projected) const {
    const std::vector<at::Tensor> parts = projected.split_with_sizes(sizes_, 1);
    return {{.q = parts[0], .k = parts[1], .v = parts[2], .time_step = parts[5], .beta = parts[4]}, parts[3]};
  }

  Linear input_;
  Recurrence recurrence_;
  Norm norm_;
  Linear output_;
  std::vector<int64_t> sizes_;
};

}  // namespace

std::unique_ptr<Layer> DeltaNetSpec::build(const Scope& scope) const {
  const auto divided = [&](int64_t size) { return params::Dimension::in_units(size, recurrence.key_heads); };
  return std::make_unique<DeltaNet>(scope.in_module("linear_attn"), *this,
                                    divided(recurrence.key_heads * recurrence.key_dim),
                                    divided(recurrence.heads * recurrence.value_dim), divided(recurrence.heads));
}

}  // namespace drover::model
