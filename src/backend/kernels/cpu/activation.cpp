// The MLP's activation functions, plain and gated.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/activation.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void sigmoid_of(Floats u, Floats& value, Floats& slope) {
  const Floats decay = exponential(hn::Neg(hn::Abs(u)));
  const Floats upper = hn::Div(splat(1), hn::Add(splat(1), decay));  // sigmoid(|u|)
  const Floats lower = hn::Mul(decay, upper);                        // 1 - sigmoid(|u|), with no cancellation
  value = hn::IfThenElse(hn::Lt(u, zeros()), lower, upper);
  slope = hn::Mul(upper, lower);
}

// Sets `value` to x sigmoid(u) and `slope` to its derivative, given that of u.
HWY_INLINE void times_sigmoid(Floats x, Floats u, Floats u_slope, Floats& value, Floats& slope) {
  Floats sigmoid;
  sigmoid_of(u, sigmoid, slope);
  value = hn::Mul(x, sigmoid);
  slope = hn::MulAdd(hn::Mul(slope, x), u_slope, sigmoid);
}

// Sets `value` to f(x) and `slope` to f'(x). The compiler drops whichever is not used.
HWY_INLINE void evaluate(Activation function, Floats x, Floats& value, Floats& slope) {
  const Floats square = hn::Mul(x, x);
  if (function == Activation::silu) {
    times_sigmoid(x, x, splat(1), value, slope);
  } else if (function == Activation::gelu_tanh) {
    // (1 + tanh(u)) / 2 is sigmoid(2 u).
    constexpr float linear = 1.59576912F;  // 2 sqrt(2 / pi)
    constexpr float cubic = linear * 0.044715F;
    times_sigmoid(x, hn::Mul(x, polynomial(square, cubic, linear)), polynomial(square, 3 * cubic, linear), value,
                  slope);
  } else if (function == Activation::gelu) {
    // The normal distribution's tail past |x| is exp(-x^2 / 2) times a smooth function of t, here a minimax fit.
    const Floats bell = exponential(hn::Mul(square, splat(-0.5F)));
    const Floats t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.25F), splat(1)));
    const Floats fit = polynomial(t, 0.026531443F, -0.156806742F, 0.304550427F, -0.215655128F, 0.208768368F,
                                  0.0298437758F, 0.104566118F, 0.098396821F, 0.0998048932F);
    const Floats tail = hn::Mul(hn::Mul(bell, t), fit);
    const Floats below = hn::IfThenElse(hn::Lt(x, zeros()), tail, hn::Sub(splat(1), tail));
    value = hn::Mul(x, below);
    slope = hn::MulAdd(hn::Mul(x, bell), splat(0.39894228F), below);  // 1 / sqrt(2 pi)
  } else if (function == Activation::sigmoid) {
    sigmoid_of(x, value, slope);
  } else if (function == Activation::clamped_swiglu) {
    const auto is_over = hn::Gt(x, splat(swiglu_limit));
    const Floats gate = hn::IfThenElse(is_over, splat(swiglu_limit), x);
    times_sigmoid(gate, hn::Mul(gate, splat(swiglu_alpha)), splat(swiglu_alpha), value, slope);
    slope = hn::IfThenZeroElse(is_over, slope);
  } else if (function == Activation::relu_squared) {
    const Floats rectified = hn::IfThenZeroElse(hn::Le(x, zeros()), x);
    value = hn::Mul(rectified, rectified);
    slope = hn::Add(rectified, rectified);
  } else {
    const auto off = hn::Le(x, zeros());
    value = hn::IfThenZeroElse(off, x);
    slope = hn::IfThenZeroElse(off, splat(1));
  }
}

HWY_INLINE hn::Mask<FloatTag> is_clamped(Activation function, Floats up) {
  return hn::Gt(hn::Abs(up), splat(function == Activation::clamped_swiglu ? swiglu_limit : INFINITY));
}

// What a gate multiplies.
HWY_INLINE Floats gated_factor(Activation function, Floats up) {
  if (function != Activation::clamped_swiglu) return up;
  return hn::Add(hn::IfThenElse(is_clamped(function, up), hn::CopySign(splat(swiglu_limit), up), up), splat(1));
}

void forward_row(const Matrix& x, Activation function, bool gated, const Matrix& out, int64_t row, float weight) {
  const int64_t width = out.columns;
  const Row input(x, row);
  const Row output(out, row);
  for_each_vector(width, [&](int64_t at, int64_t count) DROVER_INLINE {
    Floats value;
    Floats slope;
    evaluate(function, input.get(at, count), value, slope);
    if (gated) value = hn::Mul(value, gated_factor(function, input.get(width + at, count)));
    output.set(at, count, hn::Mul(value, splat(weight)));
  });
}

// Returns the gradient of `weight`.
float backward_row(const Matrix& x, Activation function, bool gated, const Matrix& out_grad, const Matrix& x_grad,
                   int64_t row, float weight) {
  Floats of_weight = zeros();
  const int64_t width = out_grad.columns;
  const Row input(x, row);
  const Row incoming(out_grad, row);
  const Row outgoing(x_grad, row);
  for_each_vector(width, [&](int64_t at, int64_t count) DROVER_INLINE {
    Floats value;
    Floats slope;
    evaluate(function, input.get(at, count), value, slope);
    const Floats given = incoming.get(at, count), grad = hn::Mul(given, splat(weight));
    if (gated) {
      const Floats up = input.get(width + at, count), factor = gated_factor(function, up);
      slope = hn::Mul(slope, factor);
      outgoing.set(width + at, count, hn::IfThenZeroElse(is_clamped(function, up), hn::Mul(grad, value)));
      value = hn::Mul(value, factor);
    }
    of_weight = hn::MulAdd(given, value, of_weight);
    outgoing.set(at, count, hn::Mul(grad, slope));
  });
  return sum_of_lanes(of_weight);
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(forward_row);
HWY_EXPORT(backward_row);

void activation_forward(const Matrix& x, Activation function, bool gated, const Matrix& out, const float* row_weights) {
  for_each_row(x, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(forward_row)(x, function, gated, out, row, row_weights ? row_weights[row] : 1);
  });
}

void activation_backward(const Matrix& x, Activation function, bool gated, const Matrix& out_grad, const Matrix& x_grad,
                         const float* row_weights, float* row_weights_grad) {
  for_each_row(x, [&](int64_t row) {
    const float of_weight = HWY_DYNAMIC_DISPATCH(backward_row)(x, function, gated, out_grad, x_grad, row,
                                                               row_weights ? row_weights[row] : 1);
    if (row_weights_grad) row_weights_grad[row] = of_weight;
  });
}

}  // namespace drover::kernels::cpu
#endif
