// Matmuls with a few rows, as in generation, where the time goes into reading the weight.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/matmul_few_rows.cpp"
#include <hwy/foreach_target.h>

#include <atomic>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/matmul_paths.h"
#include "backend/kernels/cpu/tile_matmul.h"
#include "backend/kernels/cpu/tile_operands_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

// The dot products of one or two rows of `a`, which is in cells, with four rows of `b`, which may repeat. Meanwhile it
// reads ahead from `upcoming` on, in the order of memory and past the outer caches, which keep the rest of a step.
template <bool paired, int rows, class Stored>
HWY_INLINE void dot_block(const float* a, int64_t a_stride, const Stored* const (&b)[4], int64_t cells, float* sums,
                          int64_t sums_stride, const Stored* upcoming) {
  constexpr int64_t steps = paired ? 2 : 1;
  Floats s00 = zeros(), s01 = zeros(), s02 = zeros(), s03 = zeros();
  Floats s10 = zeros(), s11 = zeros(), s12 = zeros(), s13 = zeros();
  for_each_vector(cells, [&](int64_t at, int64_t count) DROVER_INLINE {
    const auto add = [&](const Stored* weights, Floats& first, Floats& second) DROVER_INLINE {
      __builtin_prefetch(upcoming, 0, 0);
      upcoming += steps * lanes();
      const Floats of_b = paired ? load_pairs(weights + 2 * at) : load(weights + at, count);
      first = multiply_add<paired>(load(a + at, count), of_b, first);
      if constexpr (rows > 1) second = multiply_add<paired>(load(a + a_stride + at, count), of_b, second);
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
template <bool paired, class Stored>
void dot_rows(const Matrix& a, const Matrix& b, const Matrix& sums) {
  const auto* const inputs = static_cast<const float*>(a.data);
  const int64_t cells = cells_for(b.columns, paired),
                ahead = 4 * b.stride + 4096 / static_cast<int64_t>(sizeof(Stored));
  for (int64_t column = 0; column < b.rows; column += 4) {
    const Stored* weights[4];
    for (int64_t i = 0; i < 4; ++i) {
      weights[i] = static_cast<const Stored*>(b.data) + std::min(column + i, b.rows - 1) * b.stride;
    }
    for (int64_t row = 0; row < a.rows; row += 2) {
      float* const to = static_cast<float*>(sums.data) + row * sums.stride + column;
      if (row + 1 < a.rows) {
        dot_block<paired, 2>(inputs + row * a.stride, a.stride, weights, cells, to, sums.stride, weights[0] + ahead);
      } else {
        dot_block<paired, 1>(inputs + row * a.stride, a.stride, weights, cells, to, sums.stride, weights[0] + ahead);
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

void write_stripe(const Matrix& sums, const MatmulOptions& options, int64_t column, const Matrix& out) {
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

// Deals out runs of columns that shrink towards the end, so that the threads finish together.
class ShrinkingShares {
 public:
  ShrinkingShares(int64_t columns, int64_t threads) : columns_(columns), threads_(threads) {}

  bool take(int64_t& first, int64_t& end) {
    for (first = next_.load(); first < columns_;) {
      end = std::min(columns_, first + round_up(divide_up(2 * (columns_ - first), 3 * threads_), line_floats));
      if (next_.compare_exchange_weak(first, end)) return true;
    }
    return false;
  }

 private:
  int64_t columns_, threads_;
  std::atomic<int64_t> next_ = 0;
};

void multiply(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  const int64_t lines = divide_up(out.columns, line_floats);
  const int parts = threads_for(lines, line_floats * a.columns);
  const int64_t a_stride = round_up(a.columns, std::max(lanes(), line_floats));
  const int64_t part_floats = (a.rows + stripe_depth) * stripe;
  float* const memory = scratch(a.rows * a_stride + parts * part_floats);
  const Matrix wide_a = float_matrix(memory, a.rows, a.columns, a_stride);
  const bool paired =
      target_takes_pairs && options.transpose_b && b.element == Element::bf16 && a.columns % (2 * lanes()) == 0;
  pack_along_rows(a, paired, memory, a_stride);
  ShrinkingShares shares(out.columns, parts);
  for_each_part(parts, parts, [&](int part, int64_t, int64_t) HWY_ATTR {
    float* const own = memory + a.rows * a_stride + part * part_floats;
    for (int64_t column = 0, end = 0; column < end || shares.take(column, end); column += stripe) {
      const Matrix sums = float_matrix(own, a.rows, std::min(stripe, end - column), stripe);
      if (options.transpose_b) {
        const auto dot = paired                      ? dot_rows<target_takes_pairs, hwy::bfloat16_t>
                         : b.element == Element::f32 ? dot_rows<false, float>
                                                     : dot_rows<false, hwy::bfloat16_t>;
        dot(wide_a, block_of(b, column, sums.columns, 0, b.columns), sums);
      } else {
        combine_rows(wide_a, block_of(b, 0, b.rows, column, sums.columns), sums, own + a.rows * stripe);
      }
      write_stripe(sums, options, column, out);
    }
  });
}

// Each thread multiplies its rows of `b` by a^T, and transposes that into its columns of `out`.
void multiply_swapped(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  constexpr int64_t most_columns = 2048;
  const int64_t lines = divide_up(out.columns, line_floats), rows = round_up(out.rows, line_floats);
  thread_local Scratch padded_memory, own_memory;  // The packed matmul takes the usual one.
  // With whole vectors of rows, its tiles go straight to memory.
  Matrix padded = a;
  if (rows > a.rows) {
    padded = {padded_memory.floats(rows * a.columns), a.element, rows, a.columns, a.columns};
    std::memset(padded.data, 0, rows * a.columns * bytes_of(a.element));
    copy_block(a, padded);
  }
  for_each_part(
      threads_for(lines, line_floats * a.columns), lines, [&](int, int64_t first_line, int64_t end_line) HWY_ATTR {
        float* const swapped = own_memory.floats(rows * (most_columns + stripe + line_floats));
        const Matrix sums = float_matrix(swapped + rows * most_columns, out.rows, stripe, stripe + line_floats);
        const int64_t end = std::min(end_line * line_floats, out.columns);
        for (int64_t first = first_line * line_floats; first < end; first += most_columns) {
          const int64_t columns = std::min(most_columns, end - first);
          packed_matmul(block_of(b, first, columns, 0, b.columns), padded, float_matrix(swapped, columns, rows, rows),
                        {.transpose_b = true});
          for (int64_t done = 0; done < columns; done += stripe) {
            const Matrix part = block_of(sums, 0, out.rows, 0, std::min(stripe, columns - done));
            transpose(swapped + done * rows, rows, part.columns, out.rows, static_cast<float*>(part.data), part.stride);
            write_stripe(part, options, first + done, out);
          }
        }
      });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(multiply);
HWY_EXPORT(multiply_swapped);

void swapped_matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  HWY_DYNAMIC_DISPATCH(multiply_swapped)(a, b, out, options);
}

void few_rows_matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  HWY_DYNAMIC_DISPATCH(multiply)(a, b, out, options);
}

}  // namespace drover::kernels::cpu
#endif
