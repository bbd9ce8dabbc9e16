#include "layers/split_vocabulary.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

namespace drover {

at::Tensor VocabularyPart::gathered(const Pass& pass, const at::Tensor& logits) const {
  if (is_whole()) return logits;
  const Group& group = pass.ranks.tensor;
  std::vector<at::Tensor> columns;
  Group::Parts parts;
  for (int64_t rank = 0; rank < group.size(); ++rank) {
    const int64_t count = even_share(whole_, group.size(), rank).count;
    parts.push_back({columns.emplace_back(rank == group.rank() ? logits : logits.new_empty({logits.size(0), count}))});
  }
  group.all_gather(parts).wait();
  return at::cat(columns, 1);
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
  const at::Tensor largest = logits.amax(1, true);
  own[0].copy_(logits.sub_(largest).exp_().sum(1, true)).log_().add_(largest);
  Group::Parts parts;
  for (const at::Tensor& part : statistics.unbind()) parts.push_back({part});
  group.all_gather(parts).wait();

  const at::Tensor log_sum_exp = statistics.select(1, 0).logsumexp(0);
  losses.copy_((log_sum_exp - statistics.select(1, 1).sum(0) + options.z_loss * log_sum_exp.square()).squeeze(1));
  if (!logits_grad.defined()) return;
  const at::Tensor weight = weights.unsqueeze(1);
  logits.mul_((weight * (1 + 2 * options.z_loss * log_sum_exp) * (largest - log_sum_exp).exp()).to(at::kFloat));
  if (smoothing != 0) logits.sub_(weight, share);
  logits.scatter_add_(1, columns, (weight * (smoothing - 1)).masked_fill_(elsewhere, 0));
  logits_grad.copy_(logits);
}

}  // namespace drover
