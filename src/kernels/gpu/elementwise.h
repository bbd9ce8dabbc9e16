// The kernels that treat each element of a row alone. A task is a row.
#pragma once

#include "kernels/dropout.h"
#include "kernels/gpu/team.h"

namespace drover::kernels::gpu {

struct DropoutAdd {
  Matrix x, residual, out;
  Dropout dropout;

  static constexpr int team_size = 256;
  int64_t tasks() const { return out.rows; }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row) const {
    const bool drops = dropout.probability > 0;
    const uint32_t key = drops ? dropout_row_key(dropout.token_keys[row], dropout.site, dropout.first_head) : 0;
    const uint32_t threshold = dropout_threshold(dropout.probability);
    share_out(team, out.columns, [&](int64_t column) {
      float value = get(x, row, column);
      if (drops)
        value *= dropout_keeps(key, dropout.first_column + column, threshold) ? 1 / (1 - dropout.probability) : 0;
      set(out, row, column, residual.data != nullptr ? value + get(residual, row, column) : value);
    });
  }
};

struct Rotary {
  Matrix x;
  int head_size = 0;
  int pairs = 0;
  const float* cos = nullptr;
  const float* sin = nullptr;
  bool inverse = false;

  static constexpr int team_size = 256;
  int64_t tasks() const { return x.rows; }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row) const {
    share_out(team, x.columns / head_size * pairs, [&](int64_t index) {
      const int pair = static_cast<int>(index) % pairs;
      const int column = static_cast<int>(index) / pairs * head_size + pair;
      const float along = cos[row * pairs + pair];
      const float across = inverse ? -sin[row * pairs + pair] : sin[row * pairs + pair];
      const float first = get(x, row, column), second = get(x, row, column + pairs);
      set(x, row, column, first * along - second * across);
      set(x, row, column + pairs, second * along + first * across);
    });
  }
};

// A function's value, and its derivative there.
struct Tangent {
  float value, slope;
};

// x sigmoid(u), given the derivative of u.
DROVER_ANYWHERE inline Tangent times_sigmoid(float x, float u, float u_slope) {
  const float decay = expf(-fabsf(u));
  const float upper = 1 / (1 + decay), lower = decay * upper;
  const float sigmoid = u < 0 ? lower : upper;
  return {x * sigmoid, sigmoid + upper * lower * x * u_slope};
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
  if (x <= 0) return {0, 0};
  return function == Activation::relu ? Tangent{x, 1} : Tangent{x * x, 2 * x};
}

struct ActivationForward {
  Matrix x, out;
  Activation function = Activation::silu;
  bool gated = false;

  static constexpr int team_size = 256;
  int64_t tasks() const { return out.rows; }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row) const {
    share_out(team, out.columns, [&](int64_t column) {
      const float value = activate(function, get(x, row, column)).value;
      set(out, row, column, gated ? value * get(x, row, out.columns + column) : value);
    });
  }
};

struct ActivationBackward {
  Matrix x, out_grad, x_grad;
  Activation function = Activation::silu;
  bool gated = false;

  static constexpr int team_size = 256;
  int64_t tasks() const { return x.rows; }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row) const {
    const int64_t width = out_grad.columns;
    share_out(team, width, [&](int64_t column) {
      const Tangent gate = activate(function, get(x, row, column));
      const float gradient = get(out_grad, row, column);
      const float other = gated ? get(x, row, width + column) : 1;
      if (gated) set(x_grad, row, width + column, gradient * gate.value);
      set(x_grad, row, column, gradient * gate.slope * other);
    });
  }
};

}  // namespace drover::kernels::gpu
