// Matmuls of tiles that lie in the nearest caches, on the calling thread.
#pragma once

#include <cstdint>

namespace drover::kernels::cpu {

// out = scale * a b, or out += that. Rows of `b` and `out` are read and written in whole vectors, so they must be
// padded.
struct TileMatmul {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  const float* a = nullptr;  // Element (row, step) is a[row * a_row_stride + step * a_depth_stride].
  int64_t a_row_stride = 0;
  int64_t a_depth_stride = 0;
  const float* b = nullptr;
  int64_t b_stride = 0;
  float* out = nullptr;
  int64_t out_stride = 0;
  bool accumulate = false;
  float scale = 1;
  bool paired = false;  // Each element of `a` and `b` holds two bf16 steps: see tile_operands_inl.h.
};

void multiply_tiles(const TileMatmul& matmul);

}  // namespace drover::kernels::cpu
