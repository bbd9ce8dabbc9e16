// Brings a block of a matrix into the second cache a few lines at a time, between multiplications. Asked for all at
// once, the lines would stall the processor.
#pragma once

#include <cstdint>

#include "backend/kernels/cpu/work.h"

namespace drover::kernels::cpu {

class Lookahead {
 public:
  Lookahead() = default;
  explicit Lookahead(const Matrix& block)
      : row_(static_cast<const char*>(block.data)),
        row_bytes_(block.columns * bytes_of(block.element)),
        stride_(block.stride * bytes_of(block.element)),
        rows_left_(block.columns > 0 ? block.rows : 0) {}

  // Returns false if nothing was left.
  HWY_INLINE bool fetch_some() {
    if (rows_left_ == 0) return false;
    for (int line = 0; line < lines_at_once; ++line) {
      __builtin_prefetch(row_ + done_, 0, 2);
      done_ += line_bytes - static_cast<int64_t>(reinterpret_cast<uintptr_t>(row_ + done_) % line_bytes);
      if (done_ < row_bytes_) continue;
      if (--rows_left_ == 0) break;
      row_ += stride_;
      done_ = 0;
    }
    return true;
  }

 private:
  static constexpr int lines_at_once = 8;
  static constexpr int64_t line_bytes = line_floats * sizeof(float);

  const char* row_ = nullptr;
  int64_t row_bytes_ = 0;
  int64_t stride_ = 0;
  int64_t rows_left_ = 0;
  int64_t done_ = 0;  // Bytes of this row.
};

}  // namespace drover::kernels::cpu
