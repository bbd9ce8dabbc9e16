// Vectors of fp32 over rows of either element type, and the arithmetic that several kernels need.
// Highway includes this once for each SIMD target, so the guard flips with the target.
#if defined(DROVER_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DROVER_SIMD_INL_H
#undef DROVER_SIMD_INL_H
#else
#define DROVER_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "backend/kernels/cpu/work.h"
#include "backend/kernels/dropout.h"

// Follows the parameters of a lambda that must become part of its caller's loop.
#undef DROVER_INLINE
#define DROVER_INLINE HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Vectors may have no size at compile time, so they are never members or array elements.
using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::RebindToUnsigned<FloatTag>;
using Bf16Tag = hn::Rebind<hwy::bfloat16_t, FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<WordTag>;

constexpr int vector_registers = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 16 : 32;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(FloatTag())); }
HWY_INLINE Floats splat(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Words splat_word(uint32_t value) { return hn::Set(WordTag(), value); }
HWY_INLINE Floats zeros() { return hn::Zero(FloatTag()); }
HWY_INLINE float sum_of_lanes(Floats values) { return hn::ReduceSum(FloatTag(), values); }

HWY_INLINE Floats load(const float* from) { return hn::LoadU(FloatTag(), from); }
HWY_INLINE Floats load(const hwy::bfloat16_t* from) { return hn::PromoteTo(FloatTag(), hn::LoadU(Bf16Tag(), from)); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, FloatTag(), to); }
HWY_INLINE void store(Floats values, hwy::bfloat16_t* to) {
  hn::StoreU(hn::DemoteTo(Bf16Tag(), values), Bf16Tag(), to);
}

// The ends of rows are rare, and inlining them everywhere would double the time to compile.
template <class Stored>
HWY_NOINLINE void copy_and_pad(const Stored* from, int64_t count, Stored* to, int64_t padded) {
  std::memcpy(to, from, count * sizeof(Stored));
  std::memset(static_cast<void*>(to + count), 0, (padded - count) * sizeof(Stored));
}

// Lanes past `count` are zero, and their memory is not touched.
template <class Stored>
HWY_INLINE Floats load(const Stored* from, int64_t count) {
  if (count == lanes()) return load(from);
  Stored padded[hn::MaxLanes(FloatTag())];
  copy_and_pad(from, count, padded, lanes());
  return load(padded);
}

template <class Stored>
HWY_INLINE void store(Floats values, Stored* to, int64_t count) {
  if (count == lanes()) return store(values, to);
  Stored padded[hn::MaxLanes(FloatTag())];
  store(values, padded);
  copy_and_pad(padded, count, to, count);
}

// A row of a matrix, from some column on. The branch on its type is always predicted, and saves compiling each kernel
// for every mix of types.
class Row {
 public:
  HWY_INLINE Row(const Matrix& matrix, int64_t row, int64_t column = 0)
      : data_(matrix.data ? block_of(matrix, row, 1, column, 0).data : nullptr),
        wide_(matrix.element == Element::f32) {}

  HWY_INLINE bool exists() const { return data_ != nullptr; }

  HWY_INLINE Floats get(int64_t at, int64_t count) const {
    if (wide_) return load(static_cast<const float*>(data_) + at, count);
    return load(static_cast<const hwy::bfloat16_t*>(data_) + at, count);
  }

  HWY_INLINE hn::Vec<Bf16Tag> get_bf16(int64_t at, int64_t count) const {
    if (wide_ || count != lanes()) return hn::DemoteTo(Bf16Tag(), get(at, count));
    return hn::LoadU(Bf16Tag(), static_cast<const hwy::bfloat16_t*>(data_) + at);
  }

  HWY_INLINE void set(int64_t at, int64_t count, Floats values) const {
    if (wide_) return store(values, static_cast<float*>(data_) + at, count);
    store(values, static_cast<hwy::bfloat16_t*>(data_) + at, count);
  }

 private:
  void* data_;
  bool wide_;
};

// Covers [0, size) with calls of body(at, count), where only the last count may be less than a vector.
template <class Body>
HWY_INLINE void for_each_vector(int64_t size, const Body& body) {
  int64_t at = 0;
  for (; at + lanes() <= size; at += lanes()) body(at, lanes());
  if (at < size) body(at, size - at);
}

// The sum of the vectors term(at, count) over [0, size). Short runs are summed in fp32 and the runs in double, so that
// small terms are not lost after a large one.
template <class Term>
HWY_INLINE double sum_over(int64_t size, const Term& term) {
  const int64_t run = 32 * lanes();
  double total = 0;
  for (int64_t begin = 0; begin < size; begin += run) {
    Floats sum = zeros();
    for_each_vector(std::min(run, size - begin), [&](int64_t at, int64_t count) DROVER_INLINE {
      const Floats terms = term(begin + at, count);
      sum = hn::Add(sum, count == lanes() ? terms : hn::IfThenElseZero(hn::FirstN(FloatTag(), count), terms));
    });
    total += sum_of_lanes(sum);
  }
  return total;
}

// May pass over a NaN, which the sum of exponentials then meets.
HWY_MAYBE_UNUSED inline float largest_of(const float* values, int64_t size) {
  float largest = -std::numeric_limits<float>::infinity();
  Floats running = splat(largest);
  int64_t at = 0;
  for (; at + lanes() <= size; at += lanes()) running = hn::Max(running, load(values + at));
  for (; at < size; ++at) largest = std::max(largest, values[at]);
  return std::max(largest, hn::ReduceMax(FloatTag(), running));
}

// Copies between any element types, on the calling thread.
HWY_MAYBE_UNUSED inline void copy_block(const Matrix from, const Matrix to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    const Row source(from, row);
    const Row target(to, row);
    for_each_vector(from.columns,
                    [&](int64_t at, int64_t count) DROVER_INLINE { target.set(at, count, source.get(at, count)); });
  }
}

// The coefficients start with that of the highest power.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats value = splat(highest);
  ((value = hn::MulAdd(value, x, splat(rest))), ...);
  return value;
}

// e^x to about one unit in the last place, for x below 88. NaN stays NaN, and what would be subnormal is 0.
HWY_INLINE Floats exponential(Floats x) {
  // Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the low bits.
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats rounded = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Floats n = hn::Sub(rounded, rounder);
  const Floats power = hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::BitCast(WordTag(), rounded)));
  // x - n ln 2, with ln 2 in two parts so that the first matmul is exact.
  const Floats rest = hn::NegMulAdd(n, splat(1.42860677e-6F), hn::NegMulAdd(n, splat(0x1.62e4p-1F), x));
  // A minimax fit on |rest| <= ln 2 / 2.
  const Floats fit =
      polynomial(rest, 0.0013814574F, 0.00836873971F, 0.04166839F, 0.166665204F, 0.499999934F, 1.0F, 1.0F);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.0F)), hn::Mul(fit, power));
}

// The arithmetic of backend/kernels/dropout.h, on vectors.
class DropoutMask {
 public:
  HWY_INLINE explicit DropoutMask(const Dropout& dropout)
      : threshold_(dropout_threshold(dropout.probability)), growth_(1 / (1 - dropout.probability)) {}

  // 0 where the element is dropped, and 1 / (1 - p) where it is kept.
  HWY_INLINE Floats factors(Words row_keys, Words columns) const {
    Words value = hn::Add(row_keys, hn::Mul(columns, splat_word(dropout_column_step)));
    value = hn::Mul(hn::Xor(value, hn::ShiftRight<16>(value)), splat_word(dropout_multiplier_1));
    value = hn::Mul(hn::Xor(value, hn::ShiftRight<15>(value)), splat_word(dropout_multiplier_2));
    value = hn::ShiftRight<8>(hn::Xor(value, hn::ShiftRight<15>(value)));
    // Both sides fit 25 bits, and the signed comparison is the cheaper one.
    const hn::RebindToSigned<FloatTag> tag;
    const auto dropped = hn::Lt(hn::BitCast(tag, value), hn::BitCast(tag, splat_word(threshold_)));
    return hn::IfThenZeroElse(hn::RebindMask(FloatTag(), dropped), splat(growth_));
  }

 private:
  uint32_t threshold_;
  float growth_;
};

}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
