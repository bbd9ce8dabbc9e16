// Sums of columns and of squares, each in a fixed order.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/sums.cpp"
#include <hwy/foreach_target.h>

#include <numeric>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

void add_columns(const Matrix& x, float* sums) {
  // Summing a few rows first rounds less, and touches `sums` less often.
  constexpr int64_t run = 16;
  for (int64_t begin = 0; begin < x.rows; begin += run) {
    const int64_t end = std::min(begin + run, x.rows);
    for_each_vector(x.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
      Floats sum = zeros();
      for (int64_t row = begin; row < end; ++row) sum = hn::Add(sum, Row(x, row).get(at, count));
      store(hn::Add(sum, load(sums + at, count)), sums + at, count);
    });
  }
}

double sum_squares(const float* values, int64_t count) {
  const hn::ScalableTag<double> tag;
  const hn::Rebind<float, decltype(tag)> narrow_tag;
  const auto step = static_cast<int64_t>(hn::Lanes(tag));
  auto even = hn::Zero(tag);
  auto odd = hn::Zero(tag);
  int64_t at = 0;
  for (; at + 2 * step <= count; at += 2 * step) {
    const auto first = hn::PromoteTo(tag, hn::LoadU(narrow_tag, values + at));
    const auto second = hn::PromoteTo(tag, hn::LoadU(narrow_tag, values + at + step));
    even = hn::MulAdd(first, first, even);
    odd = hn::MulAdd(second, second, odd);
  }
  double sum = hn::ReduceSum(tag, hn::Add(even, odd));
  for (; at < count; ++at) sum += static_cast<double>(values[at]) * values[at];
  return sum;
}

void gather_sum(const Matrix& x, std::span<const int64_t> sources, const Matrix& all, int64_t row) {
  const Row out(all, row);
  for_each_vector(x.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
    Floats sum = zeros();
    for (const int64_t source : sources) {
      if (source >= 0) sum = hn::Add(sum, Row(x, source).get(at, count));
    }
    out.set(at, count, sum);
  });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(gather_sum);
HWY_EXPORT(add_columns);
HWY_EXPORT(sum_squares);

void add_column_sums(const Matrix& x, float* sums) {
  if (x.rows == 0) return;
  const int64_t stripes = divide_up(x.columns, line_floats);
  for_each_part(threads_for(stripes, x.rows * line_floats), stripes, [&](int, int64_t begin, int64_t end) {
    const int64_t first = begin * line_floats;
    const int64_t columns = std::min(end * line_floats, x.columns) - first;
    HWY_DYNAMIC_DISPATCH(add_columns)(block_of(x, 0, x.rows, first, columns), sums + first);
  });
}

void sum_gathered_rows(const Matrix& x, const int64_t* index, int64_t terms, const Matrix& out) {
  for_each_row(out, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(gather_sum)(x, {index + row * terms, index + (row + 1) * terms}, out, row);
  });
}

double sum_of_squares(const float* values, int64_t count) {
  const int parts = threads_for(count, 1);
  std::vector<double> sums(parts);
  for_each_part(parts, count, [&](int part, int64_t begin, int64_t end) {
    sums[part] = HWY_DYNAMIC_DISPATCH(sum_squares)(values + begin, end - begin);
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace drover::kernels::cpu
#endif
