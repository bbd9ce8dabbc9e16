// Turns each row of logits into softmax weights, and picks a token from them.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/sample.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"
#include "backend/kernels/sampling.h"
#include "base/random.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

void sample_row(const Matrix& logits, const SamplingOptions& options, const Draws& draws, int64_t row) {
  const int64_t size = logits.columns;
  float* const z = static_cast<float*>(logits.data) + row * logits.stride;
  draws.tokens[row] = -1;
  draws.entropies[row] = 0;
  if (sum_over(size, [&](int64_t at, int64_t count) DROVER_INLINE { return hn::Mul(load(z + at, count), zeros()); }) !=
      0)
    return;
  const float largest = largest_of(z, size);
  if (options.temperature == 0) {
    draws.tokens[row] = static_cast<int32_t>(std::find(z, z + size, largest) - z);
    return;
  }

  const Floats temperature =
      splat(static_cast<float>(std::max<double>(options.temperature, std::numeric_limits<float>::min())));
  const double expected = sum_over(size, [&](int64_t at, int64_t count) DROVER_INLINE {
    const Floats exponent = hn::Max(hn::Div(hn::Sub(load(z + at, count), splat(largest)), temperature), splat(-100));
    const Floats weight = exponential(exponent);
    store(weight, z + at, count);
    return hn::Mul(weight, exponent);
  });
  const double total = sum_over(size, [&](int64_t at, int64_t count) DROVER_INLINE { return load(z + at, count); });
  draws.entropies[row] = std::log(total) - expected / total;
  const SingleThread team;
  TokenPicker<SingleThread>::Shared shared;
  TokenPicker(team, shared, z, static_cast<int>(size))
      .pick(options, random_uniform(draws.keys[row], draws.indices[row]), draws.tokens[row]);
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(sample_row);

void sample(const Matrix& logits, const SamplingOptions& options, const Draws& draws) {
  for_each_row(logits, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(sample_row)(logits, options, draws, row); });
}

}  // namespace drover::kernels::cpu
#endif
