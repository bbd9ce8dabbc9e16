#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/tile.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/simd_inl.h"
#include "backend/kernels/cpu/tile.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

int64_t vector_floats() { return lanes(); }
void copy_any(const Matrix& from, const Matrix& to) { copy_block(from, to); }

void combine_rows(const Tile x, const float* factors, int64_t factor_stride, float keep, const Tile out) {
  for (int64_t row = 0; row < x.rows; ++row) {
    const Floats factor = splat(factors[row * factor_stride]);
    for (int64_t at = 0; at < x.columns; at += lanes()) {
      const Floats kept = keep == 0 ? zeros() : hn::Mul(splat(keep), load(out[row] + at));
      store(hn::MulAdd(factor, load(x[row] + at), kept), out[row] + at);
    }
  }
}

void multiply_in_place(const Tile x, const Tile factors) {
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t at = 0; at < x.columns; at += lanes())
      store(hn::Mul(load(x[row] + at), load(factors[row] + at)), x[row] + at);
  }
}

void dot_rows(const Tile a, const Tile b, float* sums) {
  for (int64_t row = 0; row < a.rows; ++row) {
    Floats sum = zeros();
    for_each_vector(a.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
      sum = hn::MulAdd(load(a[row] + at, count), load(b[row] + at, count), sum);
    });
    sums[row] += sum_of_lanes(sum);
  }
}

// Four rows by four columns at a time, and the edges one by one.
void transpose_into(const Tile x, const Tile out) {
  int64_t rows_done = 0, columns_done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  rows_done = x.rows / 4 * 4;
  columns_done = x.columns / 4 * 4;
  for (int64_t row = 0; row < rows_done; row += 4) {
    for (int64_t at = 0; at < columns_done; at += 4) {
      const auto a = hn::LoadU(four, x[row] + at), b = hn::LoadU(four, x[row + 1] + at);
      const auto c = hn::LoadU(four, x[row + 2] + at), d = hn::LoadU(four, x[row + 3] + at);
      const auto low_ac = hn::InterleaveLower(four, a, c), low_bd = hn::InterleaveLower(four, b, d);
      const auto high_ac = hn::InterleaveUpper(four, a, c), high_bd = hn::InterleaveUpper(four, b, d);
      hn::StoreU(hn::InterleaveLower(four, low_ac, low_bd), four, out[at] + row);
      hn::StoreU(hn::InterleaveUpper(four, low_ac, low_bd), four, out[at + 1] + row);
      hn::StoreU(hn::InterleaveLower(four, high_ac, high_bd), four, out[at + 2] + row);
      hn::StoreU(hn::InterleaveUpper(four, high_ac, high_bd), four, out[at + 3] + row);
    }
  }
#endif
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t at = row < rows_done ? columns_done : 0; at < x.columns; ++at) out[at][row] = x[row][at];
  }
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(vector_floats);
HWY_EXPORT(copy_any);
HWY_EXPORT(combine_rows);
HWY_EXPORT(multiply_in_place);
HWY_EXPORT(dot_rows);
HWY_EXPORT(transpose_into);

Tile TileArena::take(int64_t rows, int64_t columns) {
  const int64_t stride = round_up(columns, std::max(line_floats, HWY_DYNAMIC_DISPATCH(vector_floats)()));
  const Tile tile{memory_ != nullptr ? memory_ + used_ : nullptr, rows, columns, stride};
  used_ += rows * stride;
  return tile;
}

void copy_tile(const Matrix& from, const Matrix& to) { HWY_DYNAMIC_DISPATCH(copy_any)(from, to); }

Tile transpose(const Tile& x, const Tile& room) {
  HWY_DYNAMIC_DISPATCH(transpose_into)(x, room);
  return room.corner(x.columns, x.rows);
}

void add_scaled_rows(const Tile& x, const float* factors, float keep, const Tile& out) {
  HWY_DYNAMIC_DISPATCH(combine_rows)(x, factors, 1, keep, out);
}

void add_tile(const Tile& x, float factor, float keep, const Tile& out) {
  HWY_DYNAMIC_DISPATCH(combine_rows)(x, &factor, 0, keep, out);
}

void multiply_elements(const Tile& x, const Tile& factors) { HWY_DYNAMIC_DISPATCH(multiply_in_place)(x, factors); }
void add_row_dots(const Tile& a, const Tile& b, float* sums) { HWY_DYNAMIC_DISPATCH(dot_rows)(a, b, sums); }

}  // namespace drover::kernels::cpu
#endif
