// A matrix that is read, and changed, a few rows at a time. A vector is a matrix of one column.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace drover::checkpoint::gguf {

struct Rows {
  int64_t count = 0;
  int64_t columns = 1;
  std::function<at::Tensor(int64_t first, int64_t count)> read;  // In fp32. The result must not be written to.

  at::Tensor whole() const { return read(0, count); }

  Rows part(int64_t first, int64_t size) const;
  Rows mapped(const std::function<at::Tensor(const at::Tensor&)>& change) const;  // It must treat each row alike.
  Rows times(double factor) const;
  Rows in_order(std::vector<int64_t> order) const;  // Row i is the former row order[i].
};

Rows rows_of(const at::Tensor& values);
Rows joined(std::vector<Rows> parts);  // One below the other.

// The order that turns `outer` x `inner` runs of `run` rows into `inner` x `outer` of them.
std::vector<int64_t> transposed_order(int64_t outer, int64_t inner, int64_t run);

}  // namespace drover::checkpoint::gguf
