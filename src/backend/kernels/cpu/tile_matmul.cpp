// The register-blocked kernel behind multiply_tiles.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/tile_matmul.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/tile_matmul.h"
#include "backend/kernels/cpu/tile_operands_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

// Six rows of sums, a row of `b` and one element of `a` fill 15 of 16 registers, or 29 of 32.
constexpr int most_rows = 6;
constexpr int most_vectors = vector_registers / 8;

template <bool paired, int rows, int vectors>
HWY_INLINE void multiply_block(const TileMatmul& matmul, int64_t first_row, int64_t first_column) {
  // Named one by one, since scalable vectors cannot form an array. Those beyond the block are optimised away.
  Floats s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23;
  Floats s30, s31, s32, s33, s40, s41, s42, s43, s50, s51, s52, s53;
  const auto for_each_sum = [&](const auto& visit) DROVER_INLINE {
    const auto in_row = [&](int64_t row, Floats& sum0, Floats& sum1, Floats& sum2, Floats& sum3) DROVER_INLINE {
      visit(row, 0, sum0);
      if constexpr (vectors > 1) visit(row, lanes(), sum1);
      if constexpr (vectors > 2) visit(row, 2 * lanes(), sum2);
      if constexpr (vectors > 3) visit(row, 3 * lanes(), sum3);
    };
    in_row(0, s00, s01, s02, s03);
    if constexpr (rows > 1) in_row(1, s10, s11, s12, s13);
    if constexpr (rows > 2) in_row(2, s20, s21, s22, s23);
    if constexpr (rows > 3) in_row(3, s30, s31, s32, s33);
    if constexpr (rows > 4) in_row(4, s40, s41, s42, s43);
    if constexpr (rows > 5) in_row(5, s50, s51, s52, s53);
  };

  const int64_t a_row_stride = matmul.a_row_stride;
  const int64_t out_stride = matmul.out_stride;
  const float* a = matmul.a + first_row * a_row_stride;
  const float* b = matmul.b + first_column;
  float* const out = matmul.out + first_row * out_stride + first_column;
  for_each_sum([&](int64_t, int64_t, Floats& sum) DROVER_INLINE { sum = zeros(); });
  for (int64_t left = matmul.depth; left > 0; --left, a += matmul.a_depth_stride, b += matmul.b_stride) {
    for_each_sum([&](int64_t row, int64_t column, Floats& sum) DROVER_INLINE {
      sum = multiply_add<paired>(splat(a[row * a_row_stride]), load(b + column), sum);
    });
  }
  const Floats scale = splat(matmul.scale);
  if (matmul.accumulate) {
    for_each_sum([&](int64_t row, int64_t column, Floats& sum)
                     DROVER_INLINE { sum = hn::MulAdd(sum, scale, load(out + row * out_stride + column)); });
  } else if (matmul.scale != 1) {
    for_each_sum([&](int64_t, int64_t, Floats& sum) DROVER_INLINE { sum = hn::Mul(sum, scale); });
  }
  for_each_sum([&](int64_t row, int64_t column, Floats& sum)
                   DROVER_INLINE { store(sum, out + row * out_stride + column); });
}

template <bool paired, int vectors>
HWY_NOINLINE void multiply_stripe(const TileMatmul matmul, int64_t column) {
  int64_t row = 0;
  // Two rows are too few to keep the multipliers busy, so the last eight go as four and four.
  for (; matmul.rows - row >= most_rows && matmul.rows - row != 8; row += most_rows) {
    multiply_block<paired, most_rows, vectors>(matmul, row, column);
  }
  for (; matmul.rows - row >= 4; row += 4) multiply_block<paired, 4, vectors>(matmul, row, column);
  for (; row < matmul.rows; ++row) multiply_block<paired, 1, vectors>(matmul, row, column);
}

template <bool paired>
void multiply_stripes(const TileMatmul& matmul) {
  const int64_t vectors = divide_up(matmul.columns, lanes());
  int64_t done = 0;
  for (; vectors - done >= most_vectors; done += most_vectors)
    multiply_stripe<paired, most_vectors>(matmul, done * lanes());
  for (; vectors - done >= 2; done += 2) multiply_stripe<paired, 2>(matmul, done * lanes());
  if (done < vectors) multiply_stripe<paired, 1>(matmul, done * lanes());
}

void multiply(const TileMatmul& matmul) {
  if (matmul.paired) return multiply_stripes<target_takes_pairs>(matmul);
  multiply_stripes<false>(matmul);
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(multiply);

void multiply_tiles(const TileMatmul& matmul) { HWY_DYNAMIC_DISPATCH(multiply)(matmul); }

}  // namespace drover::kernels::cpu
#endif
