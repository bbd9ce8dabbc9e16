// Deals the result of a matmul out to threads as they come for it. Shares shrink towards the end, so the threads
// finish together even where their cores differ in speed.
#pragma once

#include <atomic>
#include <optional>

#include "backend/kernels/cpu/work.h"

namespace drover::kernels::cpu {

struct MatmulShare {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;
};

class MatmulShares {
 public:
  static constexpr int64_t band_rows = 48;  // Shares are whole bands, apart from the last rows.
  static constexpr int64_t most_rows = 44 * band_rows;

  // A share's columns are whole stripes, apart from the last ones.
  MatmulShares(int64_t rows, int64_t columns, int64_t stripe, int64_t most_columns, int64_t threads)
      : rows_(rows), columns_(columns), threads_(threads), bands_(divide_up(rows, band_rows)) {
    int64_t blocks = divide_up(columns, most_columns / stripe * stripe);
    if (bands_ <= least_bands) blocks = round_up(blocks, threads);
    width_ = round_up(divide_up(columns, blocks), stripe);
    total_ = divide_up(columns, width_) * bands_;
  }

  std::optional<MatmulShare> take() {
    for (int64_t first = next_.load(); first < total_;) {
      const int64_t band = first % bands_;
      const int64_t fair = std::max(least_bands, (total_ - first) * 3 / (4 * threads_));
      const int64_t count = std::min({fair, bands_ - band, most_rows / band_rows});
      if (!next_.compare_exchange_weak(first, first + count)) continue;
      const int64_t row = band * band_rows;
      const int64_t column = first / bands_ * width_;
      return MatmulShare{row, std::min(count * band_rows, rows_ - row), column, std::min(width_, columns_ - column)};
    }
    return {};
  }

 private:
  // Each share packs its columns of `b`, which fewer rows would not repay.
  static constexpr int64_t least_bands = 2;

  int64_t rows_, columns_, threads_, bands_;
  int64_t width_ = 0;
  int64_t total_ = 0;  // Bands of all blocks of columns.
  std::atomic<int64_t> next_ = 0;
};

}  // namespace drover::kernels::cpu
