// The kernels that take the head's fp32 logits. A task is a row, which may end in part of a pack.
#pragma once

#include "backend/kernels/gpu/team.h"
#include "backend/kernels/sampling.h"
#include "base/random.h"

namespace drover::kernels::gpu {

struct CrossEntropy {
  Matrix logits, logits_grad;
  const int64_t* targets = nullptr;
  const float* weights = nullptr;
  float* losses = nullptr;
  LossOptions options;

  static constexpr const char* name = "CrossEntropy";
  static constexpr int team_size = 512;
  template <class C>
  using Usual = Types<float, C>;
  std::array<Matrix, 2> matrices() const { return {logits, logits_grad}; }
  static bool fits_packs() { return true; }
  int64_t tasks() const { return logits.rows; }

  template <class Team, class From, class To>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const From& from, const To& to) const {
    const AnyView single{logits};
    const float smoothing = options.label_smoothing;
    const float spread = smoothing / static_cast<float>(logits.columns);
    const int64_t target = targets[row];
    // Read before the team first meets, since the gradient may be written over it.
    float expected = (1 - smoothing) * single.get(row, target)[0];
    RunningSoftmax own;
    float total = 0;
    const auto read = [&](const auto& values) {
      own.add(values);
      for (const float value : values) total += value;
    };
    share_out_row<From::step>(
        team, logits.columns, [&](int column) { read(from.get(row, column)); },
        [&](int column) { read(single.get(row, column)); });
    if (smoothing != 0) expected += spread * team.sum(total);
    const RunningSoftmax softmax = own.over(team);
    const float log_sum = softmax.largest + logf(softmax.sum);
    if (team.rank() == 0) losses[row] = log_sum - expected + options.z_loss * log_sum * log_sum;
    if (!to.exists()) return;

    const float factor = (1 + 2 * options.z_loss * log_sum) / softmax.sum, weight = weights[row];
    const auto derive = [&](auto values, int column) {
      for (float& value : values) {
        const float wanted = spread + (column++ == target ? 1 - smoothing : 0);
        const float tanh = options.soft_cap > 0 ? value / options.soft_cap : 0;
        value = weight * (factor * expf(value - softmax.largest) - wanted) * (1 - tanh * tanh);
      }
      return values;
    };
    share_out_row<From::step>(
        team, logits.columns, [&](int column) { to.set(row, column, derive(from.get(row, column), column)); },
        [&](int column) { AnyView{logits_grad}.set(row, column, derive(single.get(row, column), column)); });
  }
};

// Overwrites the logits with their softmax weights.
struct Sample {
  Matrix logits;
  SamplingOptions options;
  Draws draws;

  static constexpr const char* name = "Sample";
  static constexpr int team_size = 1024;
  template <class C>
  using Usual = Types<float>;
  std::array<Matrix, 1> matrices() const { return {logits}; }
  static bool fits_packs() { return true; }
  int64_t tasks() const { return logits.rows; }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const View& view) const {
    const auto for_each_pack = [&](const auto& visit) {
      share_out_row<View::step>(
          team, logits.columns, [&](int column) { visit(view, column); },
          [&](int column) { visit(AnyView{logits}, column); });
    };
    float best = -FLT_MAX, best_column = 0, zero = 0;  // A column is exact as a float.
    for_each_pack([&](const auto& in, int column) {
      for (const float value : in.get(row, column)) {
        zero += 0 * value;
        if (value > best) best = value, best_column = static_cast<float>(column);
        ++column;
      }
    });
    const float largest = team.max(best), first = -team.max(best == largest ? -best_column : -FLT_MAX);
    const bool is_finite = team.sum(zero) == 0;
    if (!is_finite || options.temperature == 0) {
      if (team.rank() == 0) draws.tokens[row] = is_finite ? static_cast<int32_t>(first) : -1, draws.entropies[row] = 0;
      return;
    }

    const auto temperature = static_cast<float>(fmax(options.temperature, double{FLT_MIN}));
    float total = 0, expected = 0;
    for_each_pack([&](const auto& in, int column) {
      auto values = in.get(row, column);
      for (float& value : values) {
        const float exponent = fmaxf((value - largest) / temperature, -FLT_MAX);
        total += value = expf(exponent);
        expected += value * exponent;
      }
      in.set(row, column, values);
    });
    total = team.sum(total);
    expected = team.sum(expected);
    if (team.rank() == 0) draws.entropies[row] = logf(total) - expected / total;
    TokenPicker<Team>(team, team.template shared<typename TokenPicker<Team>::Shared>(),
                      static_cast<const float*>(logits.data) + row * logits.stride, static_cast<int>(logits.columns))
        .pick(options, random_uniform(draws.keys[row], draws.indices[row]), draws.tokens[row]);
  }
};

}  // namespace drover::kernels::gpu
