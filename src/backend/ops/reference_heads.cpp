// The reference kernels of the heads, beside the usual cross-entropy.
#include <ATen/TensorOperators.h>

#include "backend/ops/operations.h"

namespace drover::ops {

at::Tensor Operations::score_forward(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) const {
  at::Tensor out = x.new_empty({x.size(0), weight.size(0)});
  for (int64_t output = 0; output < weight.size(0); ++output) out.select(1, output).copy_(x.mul(weight[output]).sum(1));
  if (bias.defined()) out.add_(bias);
  return out;
}

at::Tensor Operations::score_backward(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& out_grad,
                                      const at::Tensor& weight_grad, const at::Tensor& bias_grad) const {
  if (bias_grad.defined()) bias_grad.add_(out_grad.sum(0));
  for (int64_t output = 0; output < weight.size(0) && weight_grad.defined(); ++output)
    weight_grad[output].add_(x.mul(out_grad.narrow(1, output, 1)).sum(0));
  at::Tensor x_grad = x.new_zeros(x.sizes());
  for (int64_t output = 0; output < weight.size(0); ++output)
    x_grad.addcmul_(out_grad.narrow(1, output, 1), weight[output].to(at::kFloat));
  return x_grad;
}

at::Tensor Operations::entropy(const at::Tensor& logits, double power) const {
  const at::Tensor logarithms = logits.log_softmax(1);
  return logarithms.exp().mul_(logarithms).sum(1).neg_().pow_(power);
}

// A token's statistics are the log-sum-exp of this rank's logits, and the sum of those that the loss takes away.
at::Tensor Operations::split_cross_entropy_start(const at::Tensor& logits, const Lookup& targets, int64_t vocab_size,
                                                 const kernels::LossOptions& options,
                                                 const at::Tensor& statistics) const {
  const double smoothing = options.label_smoothing;
  const at::Tensor of_targets = logits.gather(1, targets.rows().unsqueeze(1)).masked_fill_(targets.is_elsewhere(), 0);
  statistics[1].copy_(of_targets).mul_(1 - smoothing);
  if (smoothing != 0) statistics[1].add_(logits.sum(1, true), smoothing / static_cast<double>(vocab_size));
  at::Tensor largest = logits.amax(1, true);
  statistics[0].copy_(logits.sub_(largest).exp_().sum(1, true)).log_().add_(largest);
  return largest;
}

void Operations::split_cross_entropy_finish(const at::Tensor& logits, const Lookup& targets, int64_t vocab_size,
                                            const kernels::LossOptions& options, const at::Tensor& largest,
                                            const at::Tensor& all_statistics, const at::Tensor& weights,
                                            const at::Tensor& losses, const at::Tensor& logits_grad) const {
  const double smoothing = options.label_smoothing;
  const at::Tensor log_sum_exp = all_statistics.select(1, 0).logsumexp(0);
  losses.copy_((log_sum_exp - all_statistics.select(1, 1).sum(0) + options.z_loss * log_sum_exp.square()).squeeze(1));
  if (!logits_grad.defined()) return;
  const at::Tensor weight = weights.unsqueeze(1);
  logits.mul_((weight * (1 + 2 * options.z_loss * log_sum_exp) * (largest - log_sum_exp).exp()).to(at::kFloat));
  if (smoothing != 0) logits.sub_(weight, smoothing / static_cast<double>(vocab_size));
  logits.scatter_add_(1, targets.rows().unsqueeze(1),
                      (weight * (smoothing - 1)).masked_fill_(targets.is_elsewhere(), 0));
  logits_grad.copy_(logits);
}

}  // namespace drover::ops
