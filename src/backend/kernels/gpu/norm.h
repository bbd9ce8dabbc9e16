// The norms, with the residual sum before them and RoPE after them. Those steps find the row in cache, which saves a
// pass over memory.
#pragma once

#include "backend/kernels/gpu/elementwise.h"

namespace drover::kernels::gpu {

// A team's size, for a norm over a head and over a whole row.
constexpr int narrow_team = 16, wide_team = 128;

// One group of a row, with its statistics.
template <class View>
struct NormGroup {
  static constexpr int step = View::step;
  const View& x;
  int64_t row;
  int first;
  float mean = 0, inverse_scale = 1;

  template <class Team>
  DROVER_ANYWHERE void measure(const Team& team, const Norm& norm) {
    const auto width = static_cast<float>(norm.width);
    if (norm.subtract_mean)
      mean = sum_over<step>(team, norm.width, [&](int index) { return normalised(index); }) / width;
    const float squares = sum_over<step>(team, norm.width, [&](int index) {
      const Pack<step> centred = normalised(index);
      return pack_of<step>([&](int lane) { return centred[lane] * centred[lane]; });
    });
    inverse_scale = 1 / sqrtf(squares / width + norm.epsilon);
  }

  DROVER_ANYWHERE Pack<step> normalised(int index) const {
    const Pack<step> values = x.get(row, first + index);
    return pack_of<step>([&](int lane) { return (values[lane] - mean) * inverse_scale; });
  }
};

template <class View>
DROVER_ANYWHERE NormGroup<View> norm_group(const View& x, int64_t columns, const Norm& norm, int64_t index) {
  const int64_t in_row = columns / norm.width;
  return {x, index / in_row, static_cast<int>(index % in_row * norm.width)};
}

inline bool fits_packs(const Norm& norm) {
  return norm.width % pack_size == 0 && is_aligned(norm.weight) && is_aligned(norm.bias);
}

// A task is a group.
template <int threads>
struct NormForward {
  Matrix x, out;
  Norm norm;
  Rotation rotation;  // Of `out`.
  // If `update` has data, x = dropout(update) + residual comes first, and a group is a whole row.
  Matrix update, residual;
  Dropout dropout;

  static constexpr const char* name = "NormForward";
  static constexpr int team_size = threads;
  template <class C>
  using Usual =
      std::conditional_t<threads == narrow_team, Mixes<Types<C, C, C, float>, Types<float, C, C, float>>,
                         Mixes<Types<float, C, C, float>, Types<float, C, float, float>, Types<C, C, C, float>>>;
  std::array<Matrix, 4> matrices() const { return {x, out, update, residual}; }
  bool fits_packs() const { return gpu::fits_packs(norm) && rotation.fits_packs(); }
  int64_t tasks() const { return x.rows * (x.columns / norm.width); }

  template <class Team, class From, class To, class Update, class Residual>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task, const From& from, const To& to, const Update& added,
                                  const Residual& rest) const {
    constexpr int step = From::step;
    NormGroup<From> group = norm_group(from, x.columns, norm, task);
    if (added.exists()) dropout_add_row(team, group.row, x.columns, dropout, added, rest, from);
    group.measure(team, norm);
    share_out<step>(team, norm.width, [&](int index) {
      const Pack<step> values = group.normalised(index), weight = load<step>(norm.weight + index);
      const Pack<step> bias = norm.bias != nullptr ? load<step>(norm.bias + index) : Pack<step>{};
      to.set(group.row, group.first + index,
             pack_of<step>([&](int lane) { return values[lane] * weight[lane] + bias[lane]; }));
    });
    if (rotation.pairs == 0) return;
    team.sync();
    share_out<step>(team, rotation.pairs, [&](int pair) { rotation.turn(to, group.row, group.first, pair); });
  }
};

// A task is a run of groups. It writes its share of the weight's and the bias's gradient, for the caller to sum.
template <int threads>
struct NormBackward {
  Matrix x, out_grad, x_grad;
  Norm norm;
  bool accumulate = false;
  Rotation rotation;               // Turns `out_grad` first, in place.
  float* weight_shares = nullptr;  // Each is [tasks, width], or null.
  float* bias_shares = nullptr;

  static constexpr const char* name = "NormBackward";
  static constexpr int team_size = threads, run = threads == narrow_team ? 16 : 4;
  template <class C>
  using Usual = Mixes<Types<float, C, float>, Types<float, float, float>, Types<C, C, C>>;
  std::array<Matrix, 3> matrices() const { return {x, out_grad, x_grad}; }
  bool fits_packs() const { return gpu::fits_packs(norm) && rotation.fits_packs(); }
  constexpr int64_t groups() const { return x.rows * (x.columns / norm.width); }
  int64_t tasks() const { return runs_in(groups(), run); }

  template <class Team, class From, class Incoming, class Outgoing>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task, const From& from, const Incoming& incoming,
                                  const Outgoing& outgoing) const {
    for (int member = 0; member < run_length(groups(), task * run, run); ++member) {
      NormGroup<From> group = norm_group(from, x.columns, norm, task * run + member);
      if (rotation.pairs > 0) {
        share_out<From::step>(team, rotation.pairs,
                              [&](int pair) { rotation.turn(incoming, group.row, group.first, pair); });
        team.sync();
      }
      group.measure(team, norm);
      derive(team, group, incoming, outgoing, task, member == 0);
    }
  }

  template <class Team, class From, class Incoming, class Outgoing>
  DROVER_ANYWHERE void derive(const Team& team, const NormGroup<From>& group, const Incoming& incoming,
                              const Outgoing& outgoing, int64_t task, bool is_first) const {
    constexpr int step = From::step;
    const auto times = [](const Pack<step>& a, const Pack<step>& b) {
      return pack_of<step>([&](int lane) { return a[lane] * b[lane]; });
    };
    const auto gradient = [&](int index) { return incoming.get(group.row, group.first + index); };
    const auto weighted = [&](int index) { return times(gradient(index), load<step>(norm.weight + index)); };
    const auto add_share = [&](float* shares, int index, const Pack<step>& terms) {
      if (shares == nullptr) return;
      float* const place = shares + task * norm.width + index;
      const Pack<step> before = is_first ? Pack<step>{} : load<step>(place);
      store(place, pack_of<step>([&](int lane) { return before[lane] + terms[lane]; }));
    };
    const auto width = static_cast<float>(norm.width);
    const float mean = norm.subtract_mean ? sum_over<step>(team, norm.width, weighted) / width : 0;
    const float along =
        sum_over<step>(team, norm.width, [&](int index) { return times(weighted(index), group.normalised(index)); }) /
        width;
    share_out<step>(team, norm.width, [&](int index) {
      const Pack<step> values = group.normalised(index), given = gradient(index), through = weighted(index);
      const Pack<step> before = accumulate ? outgoing.get(group.row, group.first + index) : Pack<step>{};
      add_share(weight_shares, index, times(given, values));
      add_share(bias_shares, index, given);
      outgoing.set(group.row, group.first + index, pack_of<step>([&](int lane) {
                     return (through[lane] - mean - values[lane] * along) * group.inverse_scale + before[lane];
                   }));
    });
  }
};

}  // namespace drover::kernels::gpu
