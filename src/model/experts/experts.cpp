#include "model/experts/experts.h"

#include <cmath>

#include "model/experts/dispatch.h"
#include "model/experts/grouped_linear.h"
#include "model/experts/router.h"

namespace drover::model {
namespace {

// A choice's weight multiplies its activation and not its result, so that the results need not be saved.
class Experts final : public Layer {
 public:
  Experts(const Scope& scope, const ExpertsSpec& spec)
      : spec_(spec),
        router_(scope, spec),
        input_(scope.table()),
        output_(scope.table()),
        has_dropout_(scope.table().lora().dropout > 0) {
    const Scope all = scope.in_module(spec.experts_name);
    const params::Dimension hidden = scope.hidden(), intermediate = params::Dimension::divided(spec.intermediate_size);
    for (int64_t index = 0; index < spec.count; ++index) {
      // As transformers holds them in memory, and saves them without `save_original_format`.
      const auto stack = [&](const char* name, int64_t rows, int64_t columns) {
        return params::FileMapping::Stack{all.full_name(name), {spec.count, rows, columns}, index * rows};
      };
      const Scope expert = all.in_expert({index, spec.count, spec.per_token});
      input_.add({expert,
                  {.names = spec.input_names,
                   .outputs = {intermediate, intermediate},
                   .input = hidden,
                   .stack = stack("gate_up_proj", 2 * intermediate.size, hidden.size)}});
      output_.add({expert,
                   {.names = {spec.output_name},
                    .outputs = {hidden},
                    .input = intermediate,
                    .stack = stack("down_proj", hidden.size, intermediate.size)}});
    }
    are_alike_ = input_.are_alike() && output_.are_alike();
  }

  // The result is fp32.
  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const Router::Routing routing = router_.forward(context, x, saved);
    const Dispatch dispatch(context, spec_, routing.sorted);
    const ExpertRows rows = rows_of(context, dispatch);
    const at::Tensor weights = dispatch.send_choices(routing.weights);
    const at::Tensor projected = input_.forward(context, rows, dispatch.send_tokens(x));
    for (const at::Tensor& tensor :
         {routing.sorted.order, routing.sorted.places, routing.sorted.ends, weights, projected})
      saved.push(tensor);
    at::Tensor results = output_.forward(context, rows, weighted_activation(context, projected, weights));
    return dispatch.return_tokens(std::move(results));
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    at::Tensor projected = saved.pop();
    const at::Tensor weights = saved.pop();
    ops::SortedChoices sorted;
    for (at::Tensor* tensor : {&sorted.ends, &sorted.places, &sorted.order}) *tensor = saved.pop();
    const Dispatch dispatch(context, spec_, sorted);
    const ExpertRows rows = rows_of(context, dispatch);

    at::Tensor results_grad = dispatch.send_tokens(out_grad);
    at::Tensor weighted_grad =
        output_.backward(context, rows, weighted_activation(context, projected, weights), results_grad);
    results_grad.reset();
    at::Tensor weights_grad = weights.new_empty(weights.sizes());
    const at::Tensor& projected_grad = projected;  // Written over it.
    context.ops.weighted_activation_backward(projected, spec_.activation, weights, weighted_grad, weights_grad);
    weighted_grad.reset();
    at::Tensor taken_grad = input_.backward(context, rows, dispatch.send_tokens(x), projected_grad);
    projected.reset();

    at::Tensor x_grad = dispatch.return_tokens(std::move(taken_grad));
    router_.backward(context, x, dispatch.return_choices(std::move(weights_grad)), x_grad, saved);
    return x_grad;
  }

 private:
  ExpertRows rows_of(const ForwardContext& context, const Dispatch& dispatch) const {
    const bool drops = has_dropout_ && context.dropout_keys.defined();
    return {dispatch.own_experts(), dispatch.groups(),
            drops ? dispatch.send_tokens(context.dropout_keys) : at::Tensor(), are_alike_};
  }

  at::Tensor weighted_activation(const ForwardContext& context, const at::Tensor& projected,
                                 const at::Tensor& weights) const {
    at::Tensor activated = context.empty(projected, projected.size(1) / 2);
    context.ops.weighted_activation_forward(projected, spec_.activation, weights, activated);
    return activated;
  }

  ExpertsSpec spec_;
  Router router_;
  GroupedLinear input_;
  GroupedLinear output_;
  bool has_dropout_;
  bool are_alike_ = false;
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
