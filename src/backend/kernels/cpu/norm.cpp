// RMSNorm and LayerNorm.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

struct Statistics {
  float mean = 0;
  float inverse_std = 0;
};

Statistics statistics_of(const Row x, const Norm& norm) {
  const auto width = static_cast<double>(norm.width);
  float mean = 0;
  if (norm.subtract_mean) {
    mean = sum_over(norm.width, [&](int64_t at, int64_t count) DROVER_INLINE { return x.get(at, count); }) / width;
  }
  const double squares = sum_over(norm.width, [&](int64_t at, int64_t count) DROVER_INLINE {
    const Floats centred = hn::Sub(x.get(at, count), splat(mean));
    return hn::Mul(centred, centred);
  });
  return {mean, static_cast<float>(1 / std::sqrt(squares / width + norm.epsilon))};
}

HWY_INLINE Floats normalised(Floats x, Statistics statistics) {
  return hn::Mul(hn::Sub(x, splat(statistics.mean)), splat(statistics.inverse_std));
}

void forward_row(const Matrix& x, const Norm norm, const Matrix& out, int64_t row) {
  for (int64_t column = 0; column < x.columns; column += norm.width) {
    const Row input(x, row, column);
    const Row output(out, row, column);
    const Statistics statistics = statistics_of(input, norm);
    for_each_vector(norm.width, [&](int64_t at, int64_t count) DROVER_INLINE {
      const Floats bias = norm.bias ? load(norm.bias + at, count) : zeros();
      const Floats unit = normalised(input.get(at, count), statistics);
      output.set(at, count, hn::MulAdd(unit, load(norm.weight + at, count), bias));
    });
  }
}

// Adds to `weight_sums` and `bias_sums`, each of which is null or padded to whole vectors.
void backward_row(const Matrix& x, const Norm norm, const Matrix& out_grad, const Matrix& x_grad, bool accumulate,
                  float* weight_sums, float* bias_sums, int64_t row) {
  const auto width = static_cast<double>(norm.width);
  for (int64_t column = 0; column < x.columns; column += norm.width) {
    const Row input(x, row, column);
    const Row incoming(out_grad, row, column);
    const Row outgoing(x_grad, row, column);
    const Statistics statistics = statistics_of(input, norm);
    const auto unit_grad = [&](int64_t at, int64_t count) DROVER_INLINE {
      return hn::Mul(incoming.get(at, count), load(norm.weight + at, count));
    };
    const float mean_grad = norm.subtract_mean ? sum_over(norm.width, unit_grad) / width : 0;
    const double along_unit = sum_over(norm.width, [&](int64_t at, int64_t count) DROVER_INLINE {
      return hn::Mul(unit_grad(at, count), normalised(input.get(at, count), statistics));
    });
    const Floats projection = splat(along_unit / width);
    for_each_vector(norm.width, [&](int64_t at, int64_t count) DROVER_INLINE {
      const Floats unit = normalised(input.get(at, count), statistics);
      const Floats grad = incoming.get(at, count);
      if (weight_sums) store(hn::MulAdd(grad, unit, load(weight_sums + at)), weight_sums + at);
      if (bias_sums) store(hn::Add(grad, load(bias_sums + at)), bias_sums + at);
      const Floats centred = hn::MulSub(grad, load(norm.weight + at, count), splat(mean_grad));
      const Floats before = accumulate ? outgoing.get(at, count) : zeros();
      outgoing.set(at, count,
                   hn::MulAdd(hn::NegMulAdd(unit, projection, centred), splat(statistics.inverse_std), before));
    });
  }
}

void backward(const Matrix& x, const Norm& norm, const Matrix& out_grad, const Matrix& x_grad, bool accumulate,
              float* weight_grad, float* bias_grad) {
  // Each part sums into its own row, and the rows are added in order.
  const int parts = threads_for(x.rows, x.columns);
  const int64_t padded = round_up(norm.width, std::max(lanes(), line_floats));
  float* const sums = scratch(parts * 2 * padded);
  for_each_part(parts, x.rows, [&](int part, int64_t begin, int64_t end) HWY_ATTR {
    float* const own = sums + part * 2 * padded;
    std::fill_n(own, 2 * padded, 0.0F);
    for (int64_t row = begin; row < end; ++row) {
      backward_row(x, norm, out_grad, x_grad, accumulate, weight_grad ? own : nullptr,
                   bias_grad ? own + padded : nullptr, row);
    }
  });
  if (weight_grad) add_column_sums(float_matrix(sums, parts, norm.width, 2 * padded), weight_grad);
  if (bias_grad) add_column_sums(float_matrix(sums + padded, parts, norm.width, 2 * padded), bias_grad);
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(forward_row);
HWY_EXPORT(backward);

void norm_forward(const Matrix& x, const Norm& norm, const Matrix& out) {
  for_each_row(x, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(forward_row)(x, norm, out, row); });
}

void norm_backward(const Matrix& x, const Norm& norm, const Matrix& out_grad, const Matrix& x_grad, bool accumulate,
                   float* weight_grad, float* bias_grad) {
  HWY_DYNAMIC_DISPATCH(backward)(x, norm, out_grad, x_grad, accumulate, weight_grad, bias_grad);
}

}  // namespace drover::kernels::cpu
#endif
