#include "layers/router.h"

#include "layers/routing.h"
#include "ops/upload.h"

namespace drover {
namespace {

// Calls `visit(row, pick)` for this rank's picks, in the order of the tokens.
template <typename Visit>
void for_each_pick(const Pass& pass, int64_t per_token, const Visit& visit) {
  for (int64_t row = 0; row < pass.routing->rows(); ++row) {
    const Range tokens = pass.routing->row_within(row, pass.tokens);
    for (int64_t pick = tokens.first * per_token; pick < tokens.end() * per_token; ++pick) visit(row, pick);
  }
}

// `counts` is [rows, experts], of `picks`. A row's earlier tokens may be on earlier context-parallel ranks.
std::vector<bool> find_dropped(const Pass& pass, const ExpertsDescription& experts, const std::vector<int64_t>& picks,
                               const std::vector<double>& counts) {
  std::vector<bool> is_dropped(picks.size());
  if (!experts.capacity_factor) return is_dropped;
  const std::vector<int32_t>& ends = pass.routing->row_ends;
  std::vector<double> room;
  for (int32_t start = 0; const int32_t end : ends)
    room.insert(room.end(), experts.count, static_cast<double>(experts.capacity(end - std::exchange(start, end))));
  const std::vector<std::vector<double>> all_counts = pass.ranks.context.gather(counts);
  for (int64_t rank = 0; rank < pass.ranks.context.rank(); ++rank)
    std::ranges::transform(room, all_counts[rank], room.begin(), std::minus());
  for_each_pick(pass, experts.per_token,
                [&](int64_t row, int64_t pick) { is_dropped[pick] = --room[row * experts.count + picks[pick]] < 0; });
  return is_dropped;
}

}  // namespace

Router::Router(const ModelDescription& model, const ParameterTable& table, int64_t block)
    : experts_(model.experts),
      block_(block),
      weight_(table.at(model.names.in_block(block, model.names.router) + ".weight")) {}

const Dispatch& Router::dispatch(const Pass& pass) const { return pass.routing->dispatches.at(block_); }

at::Tensor Router::picks_of(const Pass& pass) const {
  return upload(dispatch(pass).picks(), pass.ids.device()).view({-1, experts_.per_token});
}

Dispatch Router::decide(const Pass& pass, const at::Tensor& probabilities) const {
  const Routing& routing = *pass.routing;
  std::vector<int64_t> picks = download<int64_t>(std::get<1>(probabilities.topk(experts_.per_token)));
  std::vector<double> counts(routing.rows() * experts_.count), dropped(experts_.count);
  for_each_pick(pass, experts_.per_token,
                [&](int64_t row, int64_t pick) { ++counts[row * experts_.count + picks[pick]]; });
  const std::vector<bool> is_dropped = find_dropped(pass, experts_, picks, counts);
  for (size_t pick = 0; pick < picks.size(); ++pick) dropped[picks[pick]] += is_dropped[pick] ? 1 : 0;

  const at::Tensor row_picks = upload(counts, probabilities.device()).view({routing.rows(), experts_.count});
  routing.row_picks().add_(row_picks);
  routing.block_picks()[block_].add_(row_picks.sum(0));
  routing.dropped_picks().add_(upload(dropped, probabilities.device()));
  for (int64_t row = 0; row < routing.rows(); ++row) {
    const Range tokens = routing.row_within(row, pass.tokens);
    routing.row_probabilities()[row].add_(probabilities.narrow(0, tokens.first, tokens.count).sum(0));
  }
  return {pass, experts_, std::move(picks), is_dropped};
}

at::Tensor Router::forward(const Pass& pass, const at::Tensor& x, Tape& tape) const {
  const at::Tensor logits = x.new_empty({x.size(0), experts_.count}, at::kFloat);
  pass.ops.product(x, pass.store.weight(weight_).t(), logits, {});
  const at::Tensor probabilities = logits.softmax(1);
  tape.push(probabilities);
  if (!pass.routing->dispatches.contains(block_)) pass.routing->dispatches.emplace(block_, decide(pass, probabilities));
  const at::Tensor weights = probabilities.gather(1, picks_of(pass));
  if (experts_.weights_sum_to_one) weights.div_(weights.sum(1, true));
  return weights.view({-1, 1});
}

void Router::backward(const Pass& pass, const at::Tensor& x, const at::Tensor& weights_grad, const at::Tensor& x_grad,
                      Tape& tape) const {
  Routing& routing = *pass.routing;
  const at::Tensor probabilities = tape.pop();
  const at::Tensor picks = picks_of(pass);
  routing.dispatches.erase(block_);
  const at::Tensor picked_grad = weights_grad.view(picks.sizes());
  if (experts_.weights_sum_to_one) {
    const at::Tensor picked = probabilities.gather(1, picks);
    const at::Tensor sum = picked.sum(1, true);
    picked_grad.sub_(picked.mul_(picked_grad).sum(1, true).div_(sum)).div_(sum);
  }
  const at::Tensor gradient = probabilities.new_zeros(probabilities.sizes()).scatter_(1, picks, picked_grad);
  // Tensor-parallel ranks add up their gradients, so one adds the balancing loss's.
  for (int64_t row = 0; row < routing.rows() && pass.ranks.tensor.leads(); ++row) {
    const Range tokens = routing.row_within(row, pass.tokens);
    gradient.narrow(0, tokens.first, tokens.count).add_(routing.probabilities_grad[row]);
  }
  const at::Tensor logits_grad =
      gradient.sub_(gradient.mul(probabilities).sum(1, true)).mul_(probabilities).to(x.dtype());
  pass.ops.product(logits_grad, pass.store.weight(weight_), x_grad, {.accumulate = true});
  if (const at::Tensor weight_grad = pass.store.gradient(weight_); weight_grad.defined())
    pass.ops.product(logits_grad.t(), x, weight_grad, {.accumulate = true});
}

}  // namespace drover
