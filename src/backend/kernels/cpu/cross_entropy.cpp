// Cross-entropy and its gradient, a row at a time while the row is in cache.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/cross_entropy.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include <stdexcept>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

float loss_of_row(const Matrix& logits, int64_t target, const float* weights, const LossOptions& options,
                  const Matrix& logits_grad, int64_t row) {
  const int64_t size = logits.columns;
  const float* const z = static_cast<const float*>(logits.data) + row * logits.stride;
  const float largest = largest_of(z, size);
  const auto shifted = [&](int64_t at, int64_t count)
                           DROVER_INLINE { return hn::Sub(load(z + at, count), splat(largest)); };
  const double sum =
      sum_over(size, [&](int64_t at, int64_t count) DROVER_INLINE { return exponential(shifted(at, count)); });
  const double log_sum = std::log(sum);
  const double log_sum_exp = largest + log_sum;
  const double smoothing = options.label_smoothing;
  const double share = smoothing / static_cast<double>(size);
  const double shifted_target = static_cast<double>(z[target]) - largest;

  double loss = log_sum - (1 - smoothing) * shifted_target + options.z_loss * log_sum_exp * log_sum_exp;
  // Without smoothing, a logit of minus infinity elsewhere leaves the loss finite.
  if (smoothing != 0) loss -= share * sum_over(size, shifted);

  if (const Row grad(logits_grad, row); grad.exists()) {
    const double weight = weights[row];
    const double factor = weight * (1 + 2 * options.z_loss * log_sum_exp) / sum;
    const Floats factors = splat(factor);
    const Floats shares = splat(weight * share);
    const float cap = options.soft_cap;
    const double target_slope = cap > 0 ? 1 - std::pow(z[target] / cap, 2) : 1;
    for_each_vector(size, [&](int64_t at, int64_t count) DROVER_INLINE {
      Floats gradient = hn::MulSub(exponential(shifted(at, count)), factors, shares);
      if (cap > 0) {
        const Floats tanh = hn::Div(load(z + at, count), splat(cap));
        gradient = hn::Mul(gradient, hn::NegMulAdd(tanh, tanh, splat(1)));
      }
      grad.set(at, count, gradient);
    });
    grad.set(target, 1, splat(target_slope * (factor * std::exp(shifted_target) - weight * (share + 1 - smoothing))));
  }
  return static_cast<float>(loss);
}

void cap_row(const Matrix& x, float cap, float limit, int64_t row) {
  const Row values(x, row);
  for_each_vector(x.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
    const Floats given = values.get(at, count);
    const Floats capped = hn::Mul(hn::Tanh(FloatTag(), hn::Div(given, splat(cap))), splat(limit));
    values.set(at, count, hn::IfThenElse(hn::IsNaN(given), given, capped));
  });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(loss_of_row);
HWY_EXPORT(cap_row);

void soft_cap(const Matrix& x, float cap, float limit) {
  for_each_row(x, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(cap_row)(x, cap, limit, row); });
}

void cross_entropy(const Matrix& logits, const int64_t* targets, const float* weights, const LossOptions& options,
                   float* losses, const Matrix& logits_grad) {
  for (const int64_t target : std::span(targets, logits.rows)) {
    if (target < 0 || target >= logits.columns) {
      throw std::out_of_range("cross_entropy: target " + std::to_string(target) + " is outside the vocabulary");
    }
  }
  for_each_row(logits, [&](int64_t row) {
    losses[row] = HWY_DYNAMIC_DISPATCH(loss_of_row)(logits, targets[row], weights, options, logits_grad, row);
  });
}

}  // namespace drover::kernels::cpu
#endif
