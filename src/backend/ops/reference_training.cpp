// The reference kernels of the loss and of the optimizer's arithmetic.
#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_vector_norm.h>

#include <cmath>

#include "backend/ops/operations.h"

namespace drover::ops {

void Operations::cross_entropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                               const kernels::LossOptions& options, const at::Tensor& losses,
                               const at::Tensor& logits_grad) const {
  const float smoothing = options.label_smoothing;
  const at::Tensor columns = targets.unsqueeze(1);
  const at::Tensor log_sum_exp = logits.logsumexp(1, true);
  const at::Tensor loss =
      log_sum_exp - (1 - smoothing) * logits.gather(1, columns) + options.z_loss * log_sum_exp.square();
  // Without smoothing, a logit of minus infinity elsewhere leaves the loss finite.
  if (smoothing != 0) loss.sub_(logits.mean(1, true), smoothing);
  losses.copy_(loss.squeeze(1));
  if (!logits_grad.defined()) return;

  const at::Tensor gradient = (logits - log_sum_exp).exp_().mul_(1 + 2 * options.z_loss * log_sum_exp);
  gradient.sub_(smoothing / static_cast<float>(logits.size(1)));
  gradient.scatter_(1, columns, gradient.gather(1, columns) - (1 - smoothing));
  if (options.soft_cap > 0) gradient.mul_(soft_cap_slope(logits, options.soft_cap));
  logits_grad.copy_(gradient.mul_(weights.unsqueeze(1)));
}

void Operations::add_sum_of_squares(const at::Tensor& x, double share, const at::Tensor& total) const {
  // Row by row, since one fp32 sum over millions of elements drifts.
  total.add_(at::linalg_vector_norm(x, 2, -1).to(at::kDouble).square().sum(), share);
}

void Operations::adamw(const kernels::AdamWStep& step, const AdamWTensors& tensors) const {
  const at::Tensor& gradient = tensors.gradient.mul_(step.gradient_scale);
  tensors.first_moment.lerp_(gradient, step.one_minus_beta1);
  tensors.second_moment.mul_(step.beta2).addcmul_(gradient, gradient, step.one_minus_beta2);
  // The gradient's memory is free to hold the denominator.
  gradient.copy_(tensors.second_moment).sqrt_().div_(std::sqrt(step.bias_correction2)).add_(step.epsilon);
  tensors.master.mul_(1 - step.learning_rate * step.weight_decay);
  tensors.master.addcdiv_(tensors.first_moment, gradient, -step.learning_rate / step.bias_correction1);
  gradient.zero_();
  tensors.weight.copy_(tensors.master);
}

}  // namespace drover::ops
