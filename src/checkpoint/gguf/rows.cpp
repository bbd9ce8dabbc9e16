#include "checkpoint/gguf/rows.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

namespace drover::checkpoint::gguf {

Rows Rows::part(int64_t first, int64_t size) const {
  return {size, columns, [first, from = read](int64_t start, int64_t rows) { return from(first + start, rows); }};
}

Rows Rows::mapped(const std::function<at::Tensor(const at::Tensor&)>& change) const {
  return {count, columns, [change, from = read](int64_t first, int64_t rows) { return change(from(first, rows)); }};
}

Rows Rows::times(double factor) const {
  // Scales that are equal but for their rounding leave the weights as they are.
  return std::abs(factor - 1) < 1e-6 ? *this : mapped([factor](const at::Tensor& x) { return x.mul(factor); });
}

Rows Rows::in_order(std::vector<int64_t> order) const {
  const int64_t size = std::ssize(order);
  return {size, columns, [order = std::move(order), from = read](int64_t first, int64_t rows) {
            const at::IntArrayRef wanted(order.data() + first, rows);
            const auto [lowest, highest] = std::ranges::minmax(wanted);
            return from(lowest, highest + 1 - lowest).index_select(0, at::tensor(wanted).sub_(lowest));
          }};
}

Rows rows_of(const at::Tensor& values) {
  const at::Tensor matrix = values.reshape({values.size(0), -1});
  return {matrix.size(0), matrix.size(1),
          [matrix](int64_t first, int64_t rows) { return matrix.narrow(0, first, rows); }};
}

Rows joined(std::vector<Rows> parts) {
  Rows all{0, parts.front().columns};
  for (const Rows& part : parts) all.count += part.count;
  all.read = [parts = std::move(parts)](int64_t first, int64_t rows) {
    std::vector<at::Tensor> pieces;
    for (const Rows& part : parts) {
      const int64_t begin = std::max<int64_t>(first, 0), end = std::min(first + rows, part.count);
      if (begin < end) pieces.push_back(part.read(begin, end - begin));
      first -= part.count;
    }
    return at::cat(pieces);
  };
  return all;
}

std::vector<int64_t> transposed_order(int64_t outer, int64_t inner, int64_t run) {
  std::vector<int64_t> order(outer * inner * run);
  for (int64_t row = 0; row < std::ssize(order); ++row)
    order[row] = (row / run % outer * inner + row / run / outer) * run + row % run;
  return order;
}

}  // namespace drover::checkpoint::gguf
