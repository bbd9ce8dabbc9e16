// Products with a few rows, as in generation, where the time goes into reading the weight.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product_few_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/product_paths.h"
#include "kernels/cpu/simd_inl.h"
#include "kernels/cpu/tile_product.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

// The dot products of one or two rows of `a` with four rows of `b`, which may repeat. Meanwhile it asks for the
// elements of `b` that lie `prefetch` further on.
template <int rows, class Stored>
HWY_INLINE void dot_block(const float* a, int64_t a_stride, const Stored* const (&b)[4], int64_t depth, float* sums,
                          int64_t sums_stride, int64_t prefetch) {
  Floats s00 = zeros(), s01 = zeros(), s02 = zeros(), s03 = zeros();
  Floats s10 = zeros(), s11 = zeros(), s12 = zeros(), s13 = zeros();
  for_each_vector(depth, [&](int64_t at, int64_t count) DROVER_INLINE {
    const auto add = [&](const Stored* weights, Floats& first, Floats& second) DROVER_INLINE {
      __builtin_prefetch(weights + at + prefetch);
      const Floats wide = load(weights + at, count);
      first = hn::MulAdd(load(a + at, count), wide, first);
      if constexpr (rows > 1) second = hn::MulAdd(load(a + a_stride + at, count), wide, second);
    };
    add(b[0], s00, s10);
    add(b[1], s01, s11);
    add(b[2], s02, s12);
    add(b[3], s03, s13);
  });
  const auto finish = [&](int64_t column, Floats first, Floats second) DROVER_INLINE {
    sums[column] = sum_of_lanes(first);
    if constexpr (rows > 1) sums[sums_stride + column] = sum_of_lanes(second);
  };
  finish(0, s00, s10);
  finish(1, s01, s11);
  finish(2, s02, s12);
  finish(3, s03, s13);
}

// sums = a b^T, with columns padded to a multiple of four.
template <class Stored>
void dot_rows(const Matrix& a, const Matrix& b, const Matrix& sums) {
  const auto* const inputs = static_cast<const float*>(a.data);
  for (int64_t column = 0; column < b.rows; column += 4) {
    const Stored* weights[4];
    for (int64_t i = 0; i < 4; ++i) {
      weights[i] = static_cast<const Stored*>(b.data) + std::min(column + i, b.rows - 1) * b.stride;
    }
    const int64_t prefetch = column + 12 <= b.rows ? 8 * b.stride : 0;
    for (int64_t row = 0; row < a.rows; row += 2) {
      float* const to = static_cast<float*>(sums.data) + row * sums.stride + column;
      if (row + 1 < a.rows) {
        dot_block<2>(inputs + row * a.stride, a.stride, weights, a.columns, to, sums.stride, prefetch);
      } else {
        dot_block<1>(inputs + row * a.stride, a.stride, weights, a.columns, to, sums.stride, prefetch);
      }
    }
  }
}

// Columns are finished a stripe at a time, in buffers that stay in the nearest cache.
constexpr int64_t stripe = std::max<int64_t>(256, hn::MaxLanes(FloatTag()));
constexpr int64_t stripe_depth = 16;

// sums = a b
void combine_rows(const Matrix& a, const Matrix& b, const Matrix& sums, float* wide) {
  if (b.columns < stripe) std::fill_n(wide, stripe_depth * stripe, 0.0F);
  for (int64_t done = 0; done < b.rows; done += stripe_depth) {
    const int64_t depth = std::min(stripe_depth, b.rows - done);
    copy_block(block_of(b, done, depth, 0, b.columns), float_matrix(wide, depth, b.columns, stripe));
    multiply_tiles({.rows = a.rows,
                    .columns = b.columns,
                    .depth = depth,
                    .a = static_cast<const float*>(a.data) + done,
                    .a_row_stride = a.stride,
                    .a_depth_stride = 1,
                    .b = wide,
                    .b_stride = stripe,
                    .out = static_cast<float*>(sums.data),
                    .out_stride = sums.stride,
                    .accumulate = done > 0});
  }
}

void write_stripe(const Matrix& sums, const ProductOptions& options, int64_t column, const Matrix& out) {
  for (int64_t row = 0; row < sums.rows; ++row) {
    const Row sum(sums, row);
    const Row output(out, row, column);
    for_each_vector(sums.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
      const Floats bias = options.bias ? load(options.bias + column + at, count) : zeros();
      const Floats value = hn::MulAdd(sum.get(at, count), splat(options.scale), bias);
      output.set(at, count, options.accumulate ? hn::Add(value, output.get(at, count)) : value);
    });
  }
}

void multiply(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options) {
  const int64_t lines = divide_up(out.columns, line_floats);
  const int parts = threads_for(lines, line_floats * a.columns);
  const int64_t a_stride = round_up(a.columns, line_floats);
  const int64_t part_floats = (a.rows + stripe_depth) * stripe;
  float* const memory = scratch(a.rows * a_stride + parts * part_floats);
  const Matrix wide_a = float_matrix(memory, a.rows, a.columns, a_stride);
  copy_block(a, wide_a);
  for_each_part(parts, lines, [&](int part, int64_t first_line, int64_t end_line) HWY_ATTR {
    float* const own = memory + a.rows * a_stride + part * part_floats;
    const int64_t end = std::min(end_line * line_floats, out.columns);
    for (int64_t column = first_line * line_floats; column < end; column += stripe) {
      const Matrix sums = float_matrix(own, a.rows, std::min(stripe, end - column), stripe);
      if (options.transpose_b) {
        const auto dot = b.element == Element::f32 ? dot_rows<float> : dot_rows<hwy::bfloat16_t>;
        dot(wide_a, block_of(b, column, sums.columns, 0, b.columns), sums);
      } else {
        combine_rows(wide_a, block_of(b, 0, b.rows, column, sums.columns), sums, own + a.rows * stripe);
      }
      write_stripe(sums, options, column, out);
    }
  });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(multiply);

void few_rows_product(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options) {
  HWY_DYNAMIC_DISPATCH(multiply)(a, b, out, options);
}

}  // namespace drover::kernels::cpu
#endif
