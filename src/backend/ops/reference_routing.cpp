// The reference kernels that route tokens to experts. Only `ends_on_host` waits for the device.
#include <ATen/ops/arange.h>

#include <ATen/ops/searchsorted.h>
#include "backend/ops/operations.h"
#include "backend/ops/upload.h"

namespace drover::ops {
namespace {

at::Tensor choices_within(const at::Tensor& choices, const Range& tokens) {
  return choices.narrow(0, tokens.first, tokens.count).view(-1);
}

void add_counts(const at::Tensor& values, const at::Tensor& counts) {
  counts.scatter_add_(0, values, counts.new_ones(values.sizes()));
}

at::Tensor sums_plus(const at::Tensor& weights, float epsilon) {
  const at::Tensor sums = weights.sum(1, true);
  return epsilon > 0 ? sums.add_(epsilon) : sums;
}

}  // namespace

at::Tensor Operations::choose_experts(const at::Tensor& scores, const at::Tensor& bias, int64_t k,
                                      const ExpertGroups& groups) const {
  const at::Tensor ranked = bias.defined() ? scores.add(bias) : scores;
  if (groups.per_token == groups.count) return top_k(ranked, k).indices;
  const at::Tensor by_group = ranked.unflatten(1, {groups.count, -1});
  const at::Tensor group_scores = std::get<0>(by_group.topk(groups.scores_summed, 2)).sum(2);
  const at::Tensor penalties =
      scores.new_full(group_scores.sizes(), -INFINITY).scatter_(1, top_k(group_scores, groups.per_token).indices, 0);
  return top_k(by_group.add(penalties.unsqueeze(2)).flatten(1), k).indices;
}

at::Tensor Operations::choice_weights(const at::Tensor& scores, const at::Tensor& choices,
                                      std::optional<float> epsilon) const {
  const at::Tensor weights = scores.gather(1, choices);
  return (epsilon ? weights.div(sums_plus(weights, *epsilon)) : weights).view({-1, 1});
}

at::Tensor Operations::choice_weights_backward(const at::Tensor& scores, const at::Tensor& choices,
                                               std::optional<float> epsilon, const at::Tensor& weights_grad) const {
  const at::Tensor chosen_grad = weights_grad.view(choices.sizes());
  if (epsilon) {
    const at::Tensor chosen = scores.gather(1, choices);
    const at::Tensor sum = sums_plus(chosen, *epsilon);
    chosen_grad.sub_(chosen.mul_(chosen_grad).sum(1, true).div_(sum)).div_(sum);
  }
  return scores.new_zeros(scores.sizes()).scatter_(1, choices, chosen_grad);
}

at::Tensor Operations::count_choices(const at::Tensor& choices, std::span<const Range> sequences,
                                     int64_t experts) const {
  at::Tensor counts = choices.new_zeros({std::ssize(sequences), experts}, at::kFloat);
  for (int64_t index = 0; const Range& tokens : sequences) add_counts(choices_within(choices, tokens), counts[index++]);
  return counts;
}

at::Tensor Operations::drop_over_capacity(const at::Tensor& choices, std::span<const Range> sequences,
                                          const at::Tensor& room) const {
  const int64_t experts = room.size(1);
  const at::Tensor counts = count_choices(choices, sequences, experts).to(at::kLong);
  // Among a sequence's sorted choices, where each expert's room ends.
  const at::Tensor limits = counts.cumsum(1).sub_(counts).add_(room.to(at::kLong));
  at::Tensor kept = choices.clone();
  for (int64_t index = 0; const Range& tokens : sequences) {
    const auto [sorted, order] = choices_within(choices, tokens).sort(/*stable=*/std::optional(true), 0);
    const at::Tensor is_over = at::arange(sorted.size(0), sorted.options()).ge(gather_rows(limits[index++], sorted));
    choices_within(kept, tokens).scatter_(0, order, sorted.masked_fill_(is_over, experts));
  }
  return kept;
}

SortedChoices Operations::sort_choices(const at::Tensor& choices, int64_t experts) const {
  const at::Tensor all = choices.view(-1);
  const at::Tensor order = std::get<1>(all.sort(/*stable=*/std::optional(true), 0));
  const at::Tensor places = order.new_empty(order.sizes()).scatter_(0, order, at::arange(all.size(0), all.options()));
  const at::Tensor counts = all.new_zeros({experts + 1});
  add_counts(all, counts);
  return {order, places.masked_fill_(all.eq(experts), -1), counts.narrow(0, 0, experts).cumsum(0, at::kInt)};
}

at::Tensor Operations::tokens_of_choices(const at::Tensor& order, int64_t k) const { return order.div(k, "floor"); }

at::Tensor Operations::group_of_rows(const RowGroups& groups, int64_t rows) const {
  return at::searchsorted(groups.ends, at::arange(rows, groups.ends.options()), /*out_int32=*/false, /*right=*/true);
}

at::Tensor Operations::grouped_dropout_keys(const at::Tensor& keys, const RowGroups& groups,
                                            const at::Tensor& sites) const {
  return gather_rows(sites, group_of_rows(groups, keys.size(0)).clamp_max_(sites.size(0) - 1)).bitwise_xor_(keys);
}

std::span<const int32_t> Operations::ends_on_host(const RowGroups& groups) const {
  if (groups.on_host.empty()) groups.on_host = download<int32_t>(groups.ends);
  return groups.on_host;
}

}  // namespace drover::ops
