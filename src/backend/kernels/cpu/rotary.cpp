// Rotary position embedding.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/rotary.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

void turn_row(const Matrix& x, int64_t head_dim, int64_t half, const float* cos, const float* sin, bool inverse,
              int64_t row) {
  const Floats direction = splat(inverse ? -1.0F : 1.0F);
  for (int64_t column = 0; column < x.columns; column += head_dim) {
    const Row low(x, row, column);
    const Row high(x, row, column + half);
    for_each_vector(half, [&](int64_t at, int64_t count) DROVER_INLINE {
      const Floats cosine = load(cos + row * half + at, count);
      const Floats sine = hn::Mul(load(sin + row * half + at, count), direction);
      const Floats first = low.get(at, count);
      const Floats second = high.get(at, count);
      low.set(at, count, hn::NegMulAdd(second, sine, hn::Mul(first, cosine)));
      high.set(at, count, hn::MulAdd(first, sine, hn::Mul(second, cosine)));
    });
  }
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(turn_row);

void rotary(const Matrix& x, int64_t head_dim, int64_t pairs, const float* cos, const float* sin, bool inverse) {
  if (head_dim < 2) return;
  for_each_row(x, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(turn_row)(x, head_dim, pairs, cos, sin, inverse, row); });
}

}  // namespace drover::kernels::cpu
#endif
