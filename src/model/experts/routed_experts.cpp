#include "model/experts/routed_experts.h"

#include "model/layers/interleave.h"

namespace drover::model {

RoutedExperts::RoutedExperts(const Scope& scope, const ExpertsSpec& spec)
    : spec_(spec), input_(scope.table()), output_(scope.table()), has_dropout_(scope.table().lora().dropout > 0) {
  const params::Dimension width = params::Dimension::whole(spec.latent_size.value_or(scope.hidden_size()));
  const params::Dimension pairs = params::Dimension::in_units(2 * spec.intermediate_size, spec.intermediate_size);
  const std::vector<params::Dimension> inputs =
      is_interleaved() ? std::vector{pairs}
                       : std::vector(spec.input_names.size(), params::Dimension::divided(spec.intermediate_size));
  for (int64_t index = 0; index < spec.count; ++index) add_expert(scope, index, width, inputs);
  are_alike_ = input_.are_alike() && output_.are_alike();
  if (!is_interleaved()) return;
  const Scope all = scope.in_module(spec.experts_name);
  input_bias_.emplace(all, "gate_up_proj_bias", spec.count, pairs);
  output_bias_.emplace(all, "down_proj_bias", spec.count, width);
}

void RoutedExperts::add_expert(const Scope& scope, int64_t index, const params::Dimension& width,
                               const std::vector<params::Dimension>& inputs) {
  const Scope all = scope.in_module(spec_.experts_name);
  const Scope in_memory = spec_.experts_name_in_memory.empty() ? all : scope.in_module(spec_.experts_name_in_memory);
  const bool is_stacked = spec_.files != ExpertFiles::apart;
  // The stack is as transformers holds the experts in memory.
  const auto linear = [&](const char* stack_name, LinearSpec own) {
    int64_t rows = std::ssize(own.outputs) * own.outputs.front().size, columns = own.input.size;
    if (is_interleaved()) std::swap(rows, columns);
    own.stack = {all.full_name(stack_name),
                 {spec_.count, rows, columns},
                 index * rows,
                 is_stacked,
                 in_memory.full_name(stack_name)};
    own.transposed_in_files = is_interleaved();
    own.takes_lora = !is_stacked && spec_.peft_fuses_adapters;
    return Linear(all.in_expert({index, spec_.count, spec_.per_token}), own);
  };
  const std::vector<std::string> names =
      is_interleaved() ? std::vector<std::string>{"gate_up_proj"} : spec_.input_names;
  input_.add(linear(spec_.input_names.size() > 1 ? "gate_up_proj" : "up_proj", {names, inputs, width}));
  output_.add(linear("down_proj", {{spec_.output_name}, {width}, params::Dimension::divided(spec_.intermediate_size)}));
}

ExpertRows RoutedExperts::rows_of(const ForwardContext& context, const Dispatch& dispatch) const {
  const bool drops = has_dropout_ && context.dropout_keys.defined();
  return {dispatch.own_experts(), dispatch.groups(), drops ? dispatch.send_tokens(context.dropout_keys) : at::Tensor(),
          are_alike_};
}

at::Tensor RoutedExperts::weighted_activation(const ForwardContext& context, const at::Tensor& projected,
                                              const at::Tensor& weights) const {
  at::Tensor out = context.empty(projected, projected.size(1) / std::ssize(spec_.input_names));
  context.ops.weighted_activation_forward(projected, spec_.activation, weights, out);
  return out;
}

at::Tensor RoutedExperts::forward(const ForwardContext& context, const at::Tensor& x, const Router::Routing& routing,
                                  SavedTensors& saved) const {
  const Dispatch dispatch(context, spec_, routing.sorted);
  const ExpertRows rows = rows_of(context, dispatch);
  const at::Tensor weights = dispatch.send_choices(routing.weights);
  const at::Tensor projected = input_.forward(context, rows, dispatch.send_tokens(x));
  if (input_bias_) input_bias_->forward(context, rows, {}, projected);
  if (is_interleaved()) deinterleave(projected, false);
  for (const at::Tensor& tensor :
       {routing.sorted.order, routing.sorted.places, routing.sorted.ends, weights, projected})
    saved.push(tensor);
  at::Tensor results = output_.forward(context, rows, weighted_activation(context, projected, weights));
  if (output_bias_ && context.ranks.tensor.leads()) output_bias_->forward(context, rows, weights, results);
  return dispatch.return_tokens(std::move(results));
}

std::pair<at::Tensor, at::Tensor> RoutedExperts::backward(const ForwardContext& context, const at::Tensor& x,
                                                          const at::Tensor& out_grad, SavedTensors& saved) const {
  at::Tensor projected = saved.pop();
  const at::Tensor weights = saved.pop();
  ops::SortedChoices sorted;
  for (at::Tensor* tensor : {&sorted.ends, &sorted.places, &sorted.order}) *tensor = saved.pop();
  const Dispatch dispatch(context, spec_, sorted);
  const ExpertRows rows = rows_of(context, dispatch);

  at::Tensor results_grad = dispatch.send_tokens(out_grad);
  const at::Tensor through_bias = output_bias_ && context.ranks.tensor.leads()
                                      ? output_bias_->backward(context, rows, weights, results_grad)
                                      : at::Tensor();
  at::Tensor weighted_grad =
      output_.backward(context, rows, weighted_activation(context, projected, weights), results_grad);
  results_grad.reset();
  at::Tensor weights_grad = weights.new_empty(weights.sizes());
  const at::Tensor& projected_grad = projected;  // Written over it.
  context.ops.weighted_activation_backward(projected, spec_.activation, weights, weighted_grad, weights_grad);
  weighted_grad.reset();
  if (through_bias.defined()) context.ops.add(through_bias, weights_grad);
  if (is_interleaved()) deinterleave(projected_grad, true);
  if (input_bias_) input_bias_->backward(context, rows, {}, projected_grad);
  at::Tensor taken_grad = input_.backward(context, rows, dispatch.send_tokens(x), projected_grad);
  projected.reset();
  at::Tensor x_grad = dispatch.return_tokens(std::move(taken_grad));
  return {x_grad, dispatch.return_choices(std::move(weights_grad))};
}

}  // namespace drover::model
