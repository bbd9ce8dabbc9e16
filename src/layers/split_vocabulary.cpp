#include "layers/split_vocabulary.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

namespace drover {
namespace {

// Each rank has a column for each of its tokens of `vocabulary`, but at most `most`.
at::Tensor side_by_side(const Group& group, const at::Tensor& logits, int64_t vocabulary, int64_t most) {
  std::vector<at::Tensor> columns;
  Group::Parts parts;
  for (int64_t rank = 0; rank < group.size(); ++rank) {
    const int64_t count = std::min(most, even_share(vocabulary, group.size(), rank).count);
    parts.push_back({columns.emplace_back(rank == group.rank() ? logits : logits.new_empty({logits.size(0), count}))});
  }
  group.all_gather(parts).wait();
  return at::cat(columns, 1);
}

at::Tensor largest_of_rows(const at::Tensor& x, int64_t count) {
  return std::get<0>(x.topk(std::min(count, x.size(1)), 1));
}

}  // namespace

at::Tensor VocabularyPart::gathered(const Pass& pass, const at::Tensor& logits) const {
  return is_whole() ? logits : side_by_side(pass.ranks.tensor, logits, whole_, whole_);
}

at::Tensor VocabularyPart::largest(const Pass& pass, const at::Tensor& logits, int64_t count) const {
  const at::Tensor own = largest_of_rows(logits, count);
  return is_whole() ? own : largest_of_rows(side_by_side(pass.ranks.tensor, own, whole_, count), count);
}

void VocabularyPart::cross_entropy(const Pass& pass, const at::Tensor& logits, const at::Tensor& targets,
                                   const at::Tensor& weights, const kernels::LossOptions& options,
                                   const at::Tensor& losses, const at::Tensor& logits_grad) const {
  if (is_whole()) return pass.ops.cross_entropy(logits, targets, weights, options, losses, logits_grad);
  const Group& group = pass.ranks.tensor;
  const double smoothing = options.label_smoothing;
  const double share = smoothing / static_cast<double>(whole_);
  const at::Tensor columns = rows_of(targets).unsqueeze(1);
  const at::Tensor elsewhere = is_elsewhere(targets);

  // For each rank and token: the log-sum-exp of its logits, and the sum of those that the loss takes away.
  const at::Tensor statistics = logits.new_empty({group.size(), 2, logits.size(0), 1}, at::kDouble);
  const at::Tensor own = statistics[group.rank()];
  own[1].copy_(logits.gather(1, columns).masked_fill_(elsewhere, 0)).mul_(1 - smoothing);
  if (smoothing != 0) own[1].add_(logits.sum(1, true), share);
  const at::Tensor top = logits.amax(1, true);
  own[0].copy_(logits.sub_(top).exp_().sum(1, true)).log_().add_(top);
  Group::Parts parts;
  for (const at::Tensor& part : statistics.unbind()) parts.push_back({part});
  group.all_gather(parts).wait();

  const at::Tensor log_sum_exp = statistics.select(1, 0).logsumexp(0);
  losses.copy_((log_sum_exp - statistics.select(1, 1).sum(0) + options.z_loss * log_sum_exp.square()).squeeze(1));
  if (!logits_grad.defined()) return;
  const at::Tensor weight = weights.unsqueeze(1);
  logits.mul_((weight * (1 + 2 * options.z_loss * log_sum_exp) * (top - log_sum_exp).exp()).to(at::kFloat));
  if (smoothing != 0) logits.sub_(weight, share);
  logits.scatter_add_(1, columns, (weight * (smoothing - 1)).masked_fill_(elsewhere, 0));
  logits_grad.copy_(logits);
}

}  // namespace drover
