// Lays out blocks of matrices as operands of the packed matmul, in the cells of tile_operands_inl.h.
// Highway includes this once for each SIMD target, so the guard flips with the target.
#if defined(DROVER_PRODUCT_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DROVER_PRODUCT_OPERANDS_INL_H
#undef DROVER_PRODUCT_OPERANDS_INL_H
#else
#define DROVER_PRODUCT_OPERANDS_INL_H
#endif

#include "backend/kernels/cpu/tile_operands_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {

// Rows of three vectors of sums, a row of `b` and one element of `a` fill 16 registers, or 28 of 32. The more rows, the
// less often `b` comes from the second cache.
constexpr int64_t tile_rows = vector_registers / 4;
constexpr int64_t widest_stripe = 3 * hn::MaxLanes(FloatTag());
HWY_INLINE int64_t stripe_columns() { return 3 * lanes(); }

// The steps from one packed stripe or row to the next, with the room that `transpose` and `pack_along_rows` ask for.
constexpr int64_t padded(int64_t depth) {
  return round_up(depth, std::max<int64_t>(line_floats, hn::MaxLanes(FloatTag()))) + tile_rows;
}

// Into stripes of [padded_depth, stripe_columns], the last of which is filled up with zeros.
template <bool paired>
void pack_block(const Matrix& b, bool transposed, float* block, float* staging) {
  const int64_t width = stripe_columns();
  const int64_t depth = cells_for(transposed ? b.columns : b.rows, paired);
  const int64_t padded_depth = padded(depth);
  if (transposed) {
    for (int64_t column = 0; column < b.rows; column += width) {
      const int64_t columns = std::min(width, b.rows - column);
      pack_along_rows(block_of(b, column, columns, 0, b.columns), paired, staging, padded_depth);
      std::fill(staging + columns * padded_depth, staging + width * padded_depth, 0.0F);
      transpose(staging, padded_depth, width, depth, block + column * padded_depth, width);
    }
    return;
  }
  for (int64_t step = 0; step < depth; ++step) {
    const int64_t first = paired ? 2 * step : step;
    prefetch_later_row(b, first);
    if (paired) prefetch_later_row(b, first + 1);
    const Row row(b, first);
    const Row next(paired && first + 1 < b.rows ? b : Matrix{}, first + 1);
    const auto cells = [&](int64_t at, int64_t count)
                           DROVER_INLINE { return paired ? pair_up(row, next, at, count) : row.get(at, count); };
    for (int64_t column = 0; column < b.columns; column += width) {
      float* const to = block + column * padded_depth + step * width;
      if (column + width <= b.columns) {
        for (int64_t at = 0; at < width; at += lanes()) store(cells(column + at, lanes()), to + at);
        continue;
      }
      for (int64_t at = 0; at < width; at += lanes()) {
        const int64_t count = std::min(b.columns - column - at, lanes());
        store(count > 0 ? cells(column + at, count) : zeros(), to + at);
      }
    }
  }
}

// Each tile's columns of `a` into [padded_depth, tile_rows].
template <class Stored>
void interleave(const Matrix a, float* band) {
  const auto widen = [&](const Stored* from, float* to) DROVER_INLINE {
    float step[tile_rows];
#pragma GCC unroll 8
    for (int64_t index = 0; index < tile_rows; ++index) step[index] = hwy::ConvertScalarTo<float>(from[index]);
    std::memcpy(to, step, sizeof(step));
  };
  const int64_t padded_depth = padded(a.rows);
  const int64_t whole = a.columns / tile_rows * tile_rows;
  for (int64_t step = 0; step < a.rows; ++step, band += tile_rows) {
    prefetch_later_row(a, step);
    const Stored* const row = static_cast<const Stored*>(a.data) + step * a.stride;
    for (int64_t at = 0; at < whole; at += tile_rows) widen(row + at, band + at * padded_depth);
    if (whole == a.columns) continue;
    Stored rest[tile_rows];
    copy_and_pad(row + whole, a.columns - whole, rest, tile_rows);
    widen(rest, band + whole * padded_depth);
  }
}

// The same in paired cells, for whole vectors of columns.
inline void interleave_pairs(const Matrix a, float* band) {
  const int64_t padded_depth = padded(cells_for(a.rows, true));
  for (int64_t step = 0; step < a.rows; step += 2, band += tile_rows) {
    prefetch_later_row(a, step);
    prefetch_later_row(a, step + 1);
    const Row even(a, step);
    const Row odd(step + 1 < a.rows ? a : Matrix{}, step + 1);
    for_each_vector(a.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
      float cells[hn::MaxLanes(FloatTag())];
      store(pair_up(even, odd, at, count), cells);
      for (int64_t tile = 0; tile < lanes(); tile += tile_rows)
        std::memcpy(band + (at + tile) * padded_depth, cells + tile, tile_rows * sizeof(float));
    });
  }
}

}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
