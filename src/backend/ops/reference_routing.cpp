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

}  // namespace

at::Tensor Operations::choice_weights(const at::Tensor& probabilities, const at::Tensor& choices,
                                      bool normalises) const {
  const at::Tensor weights = probabilities.gather(1, choices);
  return (normalises ? weights.div(weights.sum(1, true)) : weights).view({-1, 1});
}

at::Tensor Operations::choice_weights_backward(const at::Tensor& probabilities, const at::Tensor& choices,
                                               bool normalises, const at::Tensor& weights_grad) const {
  const at::Tensor chosen_grad = weights_grad.view(choices.sizes());
  if (normalises) {
    const at::Tensor chosen = probabilities.gather(1, choices);
    const at::Tensor sum = chosen.sum(1, true);
    chosen_grad.sub_(chosen.mul_(chosen_grad).sum(1, true).div_(sum)).div_(sum);
  }
  return probabilities.new_zeros(probabilities.sizes()).scatter_(1, choices, chosen_grad);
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

at::Tensor Operations::grouped_dropout_keys(const at::Tensor& keys, const RowGroups& groups,
                                            const at::Tensor& sites) const {
  const at::Tensor rows = at::arange(keys.size(0), groups.ends.options());
  const at::Tensor group = at::searchsorted(groups.ends, rows, /*out_int32=*/false, /*right=*/true);
  return gather_rows(sites, group.clamp_max_(sites.size(0) - 1)).bitwise_xor_(keys);
}

std::span<const int32_t> Operations::ends_on_host(const RowGroups& groups) const {
  if (groups.on_host.empty()) groups.on_host = download<int32_t>(groups.ends);
  return groups.on_host;
}

}  // namespace drover::ops
