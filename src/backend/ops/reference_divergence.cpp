// The reference kernel of distillation's losses. q is the student's distribution, and p the teacher's.
#include <ATen/TensorOperators.h>

#include <numbers>

#include "backend/ops/operations.h"

namespace drover::ops {
namespace {

// In place. Returns the probabilities too.
at::Tensor to_log_probabilities(const at::Tensor& logits, double temperature, const OfAllRanks& gather) {
  logits.sub_(gather(logits.amax(1, true)).amax(0));
  if (temperature != 1) logits.div_(temperature);
  const at::Tensor exponentials = logits.exp();
  const at::Tensor sums = gather(exponentials.sum(1, true)).sum(0);
  logits.sub_(sums.log());
  return exponentials.div_(sums);
}

}  // namespace

at::Tensor Operations::divergence(config::Divergence kind, double temperature, const at::Tensor& logits,
                                  const at::Tensor& teacher_logits, const at::Tensor& weights,
                                  const OfAllRanks& gather) const {
  const at::Tensor q = to_log_probabilities(logits, temperature, gather);
  const at::Tensor p = to_log_probabilities(teacher_logits, temperature, gather);
  const at::Tensor &log_q = logits, &log_p = teacher_logits;
  const auto row_sums = [&](const at::Tensor& terms) { return gather(terms.sum(1, true)).sum(0); };
  const at::Tensor factors = weights.defined() ? weights.unsqueeze(1) / temperature : at::Tensor();

  if (kind == config::Divergence::forward_kl) {
    const at::Tensor losses = row_sums(log_p.sub_(log_q).mul_(p));
    if (weights.defined()) logits.copy_(q.sub_(p)).mul_(factors);
    return losses.squeeze(1);
  }
  // The other two are made of KL(q || r), whose gradient is q (log(q / r) - KL). JSD's r is the mean of p and q.
  const bool is_jsd = kind == config::Divergence::jsd;
  const at::Tensor log_r = is_jsd ? log_p.logaddexp(log_q).sub_(std::numbers::ln2) : log_p;
  const at::Tensor from_student = row_sums(log_q.sub_(log_r).mul_(q));
  const at::Tensor losses = is_jsd ? (from_student + row_sums(log_p.sub_(log_r).mul_(p))) / 2 : from_student;
  if (weights.defined()) logits.addcmul_(q, from_student, -1).mul_(is_jsd ? factors / 2 : factors);
  return losses.squeeze(1);
}

}  // namespace drover::ops
