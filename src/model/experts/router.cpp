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
      weight_(scope.parameter({.name = spec.router_name + ".weight",
                               .shape = {spec.count, scope.hidden_size()},
                               .initialiser = scope.linears().initialiser,
                               .policy = params::Policy::matrix(),
                               .has_partial_gradient = true})) {}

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
  const at::Tensor logits = x.new_empty({x.size(0), spec_.count}, at::kFloat);
  ops.matmul(x, context.weights.weight(weight_).t(), logits, {});
  const at::Tensor probabilities = ops.softmax(logits);
  const at::Tensor choices = saved.decide_once([&] { return ops.top_k(probabilities, spec_.per_token).indices; });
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
  return {ops.choice_weights(probabilities, choices, spec_.normalises_top_k), ops.sort_choices(kept, spec_.count)};
}

void Router::backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& weights_grad,
                      const at::Tensor& x_grad, SavedTensors& saved) const {
  const ops::Operations& ops = context.ops;
  const at::Tensor choices = saved.pop();
  const at::Tensor probabilities = saved.pop();
  const at::Tensor gradient = ops.choice_weights_backward(probabilities, choices, spec_.normalises_top_k, weights_grad);
  // Tensor-parallel ranks add up their gradients, so one adds the load-balancing loss's.
  if (context.ranks.tensor.leads()) {
    const at::Tensor& of_loss = context.named->gradients.at(router_sums::probabilities);
    for (int64_t index = 0; const Range& tokens : own_sequences(context))
      ops.add(of_loss[index++], gradient.narrow(0, tokens.first, tokens.count));
  }
  const at::Tensor logits_grad = ops.softmax_backward(probabilities, gradient).to(x.dtype());
  ops.matmul(logits_grad, context.weights.weight(weight_), x_grad, {.accumulate = true});
  if (const at::Tensor weight_grad = context.weights.gradient(weight_); weight_grad.defined())
    ops.matmul(logits_grad.t(), x, weight_grad, {.accumulate = true});
}

}  // namespace drover::model
