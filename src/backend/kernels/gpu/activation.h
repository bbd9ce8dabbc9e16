// The MLP's activation functions, plain and gated. A task is a row.
#pragma once

#include "backend/kernels/gpu/team.h"

namespace drover::kernels::gpu {

// A function's value, and its derivative there.
struct Tangent {
  float value, slope;
};

DROVER_ANYWHERE inline Tangent sigmoid_of(float u) {
  const float decay = expf(-fabsf(u));
  const float upper = 1 / (1 + decay), lower = decay * upper;
  return {u < 0 ? lower : upper, upper * lower};
}

// x sigmoid(u), given the derivative of u.
DROVER_ANYWHERE inline Tangent times_sigmoid(float x, float u, float u_slope) {
  const Tangent sigmoid = sigmoid_of(u);
  return {x * sigmoid.value, sigmoid.value + sigmoid.slope * x * u_slope};
}

// What a gate multiplies.
DROVER_ANYWHERE inline Tangent gated_factor(Activation function, float up) {
  if (function != Activation::clamped_swiglu) return {up, 1};
  return fabsf(up) > swiglu_limit ? Tangent{copysignf(swiglu_limit, up) + 1, 0} : Tangent{up + 1, 1};
}

DROVER_ANYWHERE inline Tangent activate(Activation function, float x) {
  if (function == Activation::silu) return times_sigmoid(x, x, 1);
  if (function == Activation::gelu_tanh) {
    constexpr float linear = 1.59576912F;  // 2 sqrt(2 / pi)
    constexpr float cubic = linear * 0.044715F;
    return times_sigmoid(x, x * (linear + cubic * x * x), linear + 3 * cubic * x * x);
  }
  if (function == Activation::gelu) {
    const float below = erfcf(-x * 0.70710678F) / 2;
    return {x * below, below + x * expf(-x * x / 2) * 0.39894228F};
  }
  if (function == Activation::sigmoid) return sigmoid_of(x);
  if (function == Activation::clamped_swiglu) {
    if (x > swiglu_limit) return {swiglu_limit * sigmoid_of(swiglu_alpha * swiglu_limit).value, 0};
    return times_sigmoid(x, swiglu_alpha * x, swiglu_alpha);
  }
  if (x <= 0) return {0, 0};
  return function == Activation::relu ? Tangent{x, 1} : Tangent{x * x, 2 * x};
}

struct ActivationForward {
  Matrix x, out;
  Activation function = Activation::silu;
  bool gated = false;
  const float* row_weights = nullptr;

  static constexpr const char* name = "ActivationForward";
  static constexpr int team_size = 128;
  template <class C>
  using Usual = Types<C, C>;
  std::array<Matrix, 2> matrices() const { return {x, out}; }
  bool fits_packs() const { return out.columns % pack_size == 0; }
  int64_t tasks() const { return out.rows; }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const View& from, const View& to) const {
    constexpr int step = View::step;
    const float weight = row_weights != nullptr ? row_weights[row] : 1;
    share_out<step>(team, out.columns, [&](int column) {
      const Pack<step> gate = from.get(row, column), up = gated ? from.get(row, out.columns + column) : gate;
      to.set(row, column, pack_of<step>([&](int lane) {
               return activate(function, gate[lane]).value * (gated ? gated_factor(function, up[lane]).value : 1) *
                      weight;
             }));
    });
  }
};

struct ActivationBackward {
  Matrix x, out_grad, x_grad;
  Activation function = Activation::silu;
  bool gated = false;
  const float* row_weights = nullptr;
  float* row_weights_grad = nullptr;

  static constexpr const char* name = "ActivationBackward";
  static constexpr int team_size = 128;
  template <class C>
  using Usual = Types<C, C, C>;
  std::array<Matrix, 3> matrices() const { return {x, out_grad, x_grad}; }
  bool fits_packs() const { return out_grad.columns % pack_size == 0; }
  int64_t tasks() const { return x.rows; }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const View& from, const View& incoming,
                                  const View& outgoing) const {
    constexpr int step = View::step;
    const int64_t width = out_grad.columns;
    const float weight = row_weights != nullptr ? row_weights[row] : 1;
    float of_weight = 0;
    share_out<step>(team, width, [&](int column) {
      const Pack<step> gradient = incoming.get(row, column);
      Pack<step> gate = from.get(row, column), up = gated ? from.get(row, width + column) : gate;
      for_each_lane<step>([&](int lane) {
        const Tangent activated = activate(function, gate[lane]);
        const Tangent other = gated ? gated_factor(function, up[lane]) : Tangent{1, 0};
        of_weight += gradient[lane] * activated.value * other.value;
        gate[lane] = weight * gradient[lane] * activated.slope * other.value;
        up[lane] = weight * gradient[lane] * activated.value * other.slope;
      });
      if (gated) outgoing.set(row, width + column, up);
      outgoing.set(row, column, gate);
    });
    if (row_weights == nullptr) return;
    of_weight = team.sum(of_weight);
    if (team.rank() == 0) row_weights_grad[row] = of_weight;
  }
};

}  // namespace drover::kernels::gpu
