// Counts the bytes that this thread's meta tensors would take. Those tensors have shapes and no data.
#pragma once

#include <ATen/core/Tensor.h>
#include <utility>

namespace drover::ops {

class MetaMemory {
 public:
  // The first call has LibTorch count from then on.
  static MetaMemory& of_this_thread();

  int64_t live_bytes() const { return live_; }
  // The most that was live at once since the last call.
  int64_t take_peak_bytes();
  // All that was allocated or used briefly since the last call, and in how many pieces.
  std::pair<double, int64_t> take_turnover() { return std::exchange(turnover_, {}); }
  // For memory that a kernel takes and frees within one call.
  void use_briefly(int64_t bytes);

  // A tensor that is counted elsewhere, such as a weight.
  at::Tensor uncounted(at::IntArrayRef shape, at::ScalarType type);

 private:
  class Allocator;

  int64_t live_ = 0;
  int64_t peak_ = 0;
  std::pair<double, int64_t> turnover_;
  bool is_counting_ = true;
};

}  // namespace drover::ops
