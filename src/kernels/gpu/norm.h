// The norms. A task is one group of a row.
#pragma once

#include "kernels/gpu/team.h"

namespace drover::kernels::gpu {

struct NormGroup {
  int64_t row, first_column;
  float mean = 0, inverse_scale = 0;

  template <class Team>
  DROVER_ANYWHERE NormGroup(const Team& team, const Matrix& x, const Norm& norm, int64_t task)
      : row(task / (x.columns / norm.width)), first_column(task % (x.columns / norm.width) * norm.width) {
    const auto width = static_cast<float>(norm.width);
    if (norm.subtract_mean) mean = sum_over(team, norm.width, [&](int64_t index) { return of(x, index); }) / width;
    const float squares =
        sum_over(team, norm.width, [&](int64_t index) { return (of(x, index) - mean) * (of(x, index) - mean); });
    inverse_scale = 1 / sqrtf(squares / width + norm.epsilon);
  }

  DROVER_ANYWHERE float of(const Matrix& matrix, int64_t index) const { return get(matrix, row, first_column + index); }
  DROVER_ANYWHERE float normalised(const Matrix& x, int64_t index) const {
    return (of(x, index) - mean) * inverse_scale;
  }
  DROVER_ANYWHERE void put(const Matrix& matrix, int64_t index, float value) const {
    set(matrix, row, first_column + index, value);
  }
};

struct NormForward {
  Matrix x, out;
  Norm norm;

  static constexpr int team_size = 128;
  int64_t tasks() const { return x.rows * (x.columns / norm.width); }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task) const {
    const NormGroup group(team, x, norm, task);
    share_out(team, norm.width, [&](int64_t index) {
      group.put(out, index,
                group.normalised(x, index) * norm.weight[index] + (norm.bias != nullptr ? norm.bias[index] : 0));
    });
  }
};

struct NormBackward {
  Matrix x, out_grad, x_grad;
  Matrix weight_terms;  // If it has data: each element's share of the weight's gradient, for the caller to sum.
  Norm norm;
  bool accumulate = false;

  static constexpr int team_size = 128;
  int64_t tasks() const { return x.rows * (x.columns / norm.width); }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task) const {
    const NormGroup group(team, x, norm, task);
    const auto width = static_cast<float>(norm.width);
    const auto weighted = [&](int64_t index) { return group.of(out_grad, index) * norm.weight[index]; };
    const float mean = norm.subtract_mean ? sum_over(team, norm.width, weighted) / width : 0;
    const float along =
        sum_over(team, norm.width, [&](int64_t index) { return weighted(index) * group.normalised(x, index); }) / width;
    share_out(team, norm.width, [&](int64_t index) {
      const float value = group.normalised(x, index);
      if (weight_terms.data != nullptr) group.put(weight_terms, index, group.of(out_grad, index) * value);
      const float gradient = (weighted(index) - mean - value * along) * group.inverse_scale;
      group.put(x_grad, index, accumulate ? gradient + group.of(x_grad, index) : gradient);
    });
  }
};

}  // namespace drover::kernels::gpu
