#include "model/experts/router.h"

namespace drover::model {
namespace {

// Where each sequence lies among this context-parallel rank's tokens.
std::vector<Range> own_sequences(const ForwardContext& context) {
  std::vector<Range> sequences;
  for (int64_t start = 0; const int32_t end : context.sequence_ends) {
    sequences.push_back(Range{start, end - start}.within(context.tokens));
    start = end;
  }
  return sequences;
}

}  // namespace

Router::Router(const Scope& scope, const ExpertsSpec& spec)
    : spec_(spec),
      block_(scope.unit() - scope.table().block_units().first),
      weight_(scope.parameter({.name = spec.router.name + ".weight",
                               .shape = {spec.count, scope.hidden_size()},
                               .initialiser = scope.linears().initialiser,
                               .policy = params::Policy::matrix(),
                               .has_partial_gradient = true})) {
  const auto for_each_expert = [&](const std::string& name, float start, const params::Policy& policy = {}) {
    return scope.parameter({.name = name,
                            .shape = {spec.count},
                            .initialiser = {.value = start},
                            .policy = policy,
                            .has_partial_gradient = true});
  };
  const RouterSpec& router = spec.router;
  if (router.bias) bias_ = for_each_expert(router.name + ".bias", 0);
  if (!router.selection_bias_name.empty())
    selection_bias_ = for_each_expert(router.selection_bias_name, 0, {.is_buffer = true, .is_exported_in_fp32 = true});
  if (!router.expert_scale_name.empty()) expert_scale_ = for_each_expert(router.expert_scale_name, 1);
  if (router.norm) norm_.emplace(scope, *router.norm, scope.hidden_size());
}

// fp32 [tokens, experts]
at::Tensor Router::scores_of(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const {
  const at::Tensor logits = x.new_empty({x.size(0), spec_.count}, at::kFloat);
  context.ops.matmul(
      norm_ ? norm_->forward(context, x) : x, context.weights.weight(weight_).t(), logits,
      {.scale = spec_.router.logit_scale, .bias = bias_ ? context.weights.weight(*bias_) : at::Tensor()});
  if (!spec_.router.uses_sigmoid) return context.ops.softmax(logits);
  at::Tensor scores = logits.new_empty(logits.sizes());
  context.ops.activation_forward(logits, kernels::Activation::sigmoid, false, scores);
  saved.push(logits);
  return scores;
}

void Router::scores_backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& scores,
                             const at::Tensor& scores_grad, const at::Tensor& x_grad, SavedTensors& saved) const {
  const ops::Operations& ops = context.ops;
  at::Tensor logits_grad = spec_.router.uses_sigmoid ? saved.pop() : ops.softmax_backward(scores, scores_grad);
  if (spec_.router.uses_sigmoid)
    ops.activation_backward(logits_grad, kernels::Activation::sigmoid, false, scores_grad, logits_grad);
  if (const at::Tensor bias_grad = bias_ ? context.weights.gradient(*bias_) : at::Tensor(); bias_grad.defined())
    ops.add_column_sums(logits_grad, bias_grad);
  logits_grad = logits_grad.to(x.dtype());
  const ops::MatmulOptions adding{.accumulate = true, .scale = spec_.router.logit_scale};
  const at::Tensor input_grad = norm_ ? x_grad.new_zeros(x.sizes()) : x_grad;
  ops.matmul(logits_grad, context.weights.weight(weight_), input_grad, adding);
  if (const at::Tensor weight_grad = context.weights.gradient(weight_); weight_grad.defined())
    ops.matmul(logits_grad.t(), norm_ ? norm_->forward(context, x) : x, weight_grad, adding);
  if (norm_) norm_->backward(context, x, input_grad, x_grad, true);
}

// [choices, 1]
at::Tensor Router::expert_scales(const ForwardContext& context, const at::Tensor& choices) const {
  return context.ops.gather_rows(context.weights.weight(*expert_scale_).unsqueeze(1), choices.view(-1));
}

// Both are [sequences, experts]. A sequence's earlier tokens may be on earlier context-parallel ranks.
at::Tensor Router::room_left(const ForwardContext& context, const at::Tensor& counts) const {
  const comm::Group& group = context.ranks.context;
  comm::Group::Parts all_counts;
  for (int64_t rank = 0; rank < group.size(); ++rank)
    all_counts.push_back({rank == group.rank() ? counts : counts.new_empty(counts.sizes())});
  group.all_gather(all_counts).wait();

  at::Tensor room = counts.new_zeros(counts.sizes());
  for (int64_t rank = 0; rank < group.rank(); ++rank) context.ops.add(all_counts[rank].front(), room);
  context.ops.scale(room, -1);
  std::vector<float> capacities;
  for (int32_t start = 0; const int32_t end : context.sequence_ends)
    capacities.push_back(static_cast<float>(spec_.capacity(end - std::exchange(start, end))));
  context.ops.add(context.upload(capacities).unsqueeze(1), room);
  return room;
}

Router::Routing Router::forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const {
  const ops::Operations& ops = context.ops;
  const at::Tensor probabilities = scores_of(context, x, saved);
  const at::Tensor choices = saved.decide_once([&] {
    return ops.choose_experts(probabilities, selection_bias_ ? context.weights.weight(*selection_bias_) : at::Tensor(),
                              spec_.per_token, spec_.router.groups);
  });
  saved.push(probabilities);
  saved.push(choices);

  const std::vector<Range> sequences = own_sequences(context);
  const at::Tensor counts = ops.count_choices(choices, sequences, spec_.count);
  const at::Tensor kept =
      spec_.capacity_factor ? ops.drop_over_capacity(choices, sequences, room_left(context, counts)) : choices;
  if (!context.is_recompute) {
    const auto& sums = context.named->values;
    ops.add(counts, sums.at(router_sums::choices));
    ops.add(ops.column_sums(counts), sums.at(router_sums::block_choices)[block_]);
    for (int64_t index = 0; const Range& tokens : sequences)
      ops.add(ops.column_sums(probabilities.narrow(0, tokens.first, tokens.count)),
              sums.at(router_sums::probabilities)[index++]);
    if (spec_.capacity_factor)
      ops.add(ops.column_sums(ops.count_choices(kept, sequences, spec_.count + 1))[spec_.count],
              sums.at(router_sums::dropped));
  }
  at::Tensor weights =
      context.times(ops.choice_weights(probabilities, choices, spec_.router.epsilon), spec_.router.scale);
  if (expert_scale_) weights = ops.multiply(weights, expert_scales(context, choices));
  return {weights, ops.sort_choices(kept, spec_.count)};
}

void Router::backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& weights_grad,
                      const at::Tensor& x_grad, SavedTensors& saved) const {
  const ops::Operations& ops = context.ops;
  const at::Tensor choices = saved.pop();
  const at::Tensor probabilities = saved.pop();
  if (spec_.router.scale != 1) ops.scale(weights_grad, spec_.router.scale);
  if (expert_scale_) {
    if (const at::Tensor scale_grad = context.weights.gradient(*expert_scale_); scale_grad.defined()) {
      ops.scatter_add_rows(ops.multiply(ops.choice_weights(probabilities, choices, spec_.router.epsilon), weights_grad),
                           choices.view(-1), scale_grad.unsqueeze(1));
    }
    ops.scale(weights_grad, expert_scales(context, choices));
  }
  const at::Tensor gradient = ops.choice_weights_backward(probabilities, choices, spec_.router.epsilon, weights_grad);
  // Tensor-parallel ranks add up their gradients, so one adds the load-balancing loss's.
  if (context.ranks.tensor.leads()) {
    const at::Tensor& of_loss = context.named->gradients.at(router_sums::probabilities);
    for (int64_t index = 0; const Range& tokens : own_sequences(context))
      ops.add(of_loss[index++], gradient.narrow(0, tokens.first, tokens.count));
  }
  scores_backward(context, x, probabilities, gradient, x_grad, saved);
}

}  // namespace drover::model
