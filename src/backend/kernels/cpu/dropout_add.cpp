// Dropout and the residual sum in one pass. With neither, it converts between element types.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/dropout_add.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

void add_row(const Matrix& x, const Matrix& residual, const Dropout& dropout, const Matrix& out, int64_t row) {
  const Row input(x, row);
  const Row addend(residual, row);
  const Row output(out, row);
  const bool drops = dropout.probability > 0;
  const DropoutMask mask(dropout);
  const Words key = splat_word(drops ? dropout_row_key(dropout.token_keys[row], dropout.site, 0) : 0);
  for_each_vector(x.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
    Floats values = input.get(at, count);
    if (drops)
      values =
          hn::Mul(values, mask.factors(key, hn::Iota(WordTag(), static_cast<uint32_t>(dropout.first_column + at))));
    if (addend.exists()) values = hn::Add(values, addend.get(at, count));
    output.set(at, count, values);
  });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(add_row);

void dropout_add(const Matrix& x, const Matrix& residual, const Dropout& dropout, const Matrix& out) {
  for_each_row(x, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(add_row)(x, residual, dropout, out, row); });
}

}  // namespace drover::kernels::cpu
#endif
