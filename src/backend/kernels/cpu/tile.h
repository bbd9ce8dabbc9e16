// Small fp32 matrices in a thread's scratch, and arithmetic on them on the calling thread.
#pragma once

#include "backend/kernels/cpu/work.h"

namespace drover::kernels::cpu {

// Its rows are padded to whole vectors, and what the padding holds is arbitrary.
struct Tile {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;

  float* operator[](int64_t row) const { return data + row * stride; }
  Tile some_rows(int64_t first, int64_t count) const { return {data + first * stride, count, columns, stride}; }
  Tile corner(int64_t height, int64_t width) const { return {data, height, width, stride}; }
  Matrix matrix() const { return float_matrix(data, rows, columns, stride); }
};

// Deals out tiles from one piece of memory. Without any, it only counts the floats that they need.
class TileArena {
 public:
  explicit TileArena(float* memory = nullptr) : memory_(memory) {}

  Tile take(int64_t rows, int64_t columns);
  int64_t floats() const { return used_; }

 private:
  float* memory_;
  int64_t used_ = 0;
};

void copy_tile(const Matrix& from, const Matrix& to);  // Between any element types.
Tile transpose(const Tile& x, const Tile& room);
// out = keep x out + factors[row] x `x`. With a `keep` of 0, `out` is not read.
void add_scaled_rows(const Tile& x, const float* factors, float keep, const Tile& out);
void add_tile(const Tile& x, float factor, float keep, const Tile& out);  // With one factor for all rows.
void multiply_elements(const Tile& x, const Tile& factors);               // In place.
// sums[row] += the dot product of the two rows.
void add_row_dots(const Tile& a, const Tile& b, float* sums);

}  // namespace drover::kernels::cpu
