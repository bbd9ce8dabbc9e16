// Attention of single queries over a KV cache. Each query's keys are split among several teams, and a team serves the
// query heads that share a KV head, so that it reads each key once.
#pragma once

#include "backend/kernels/gpu/team.h"

namespace drover::kernels::gpu {

// What each split gives for each query and head.
struct AttentionSplits {
  int splits = 1;
  int head_dim = 0;
  float* weighted = nullptr;          // [queries x heads, splits, head_dim]: the values times exp(score - largest).
  RunningSoftmax* softmax = nullptr;  // [queries x heads, splits]
};

// A task is one split of one query's keys, for some heads of one group.
struct AttendToCache {
  Matrix q, k, v;
  AttentionSplits out;
  const PastKeys* past = nullptr;
  float scale = 1;
  int64_t window = 0;
  float cap = 0;

  static constexpr const char* name = "AttendToCache";
  static constexpr int team_size = 128, tile_keys = 128, most_heads = 8;
  template <class C>
  using Usual = Types<C, C, C>;
  std::array<Matrix, 3> matrices() const { return {q, k, v}; }
  bool fits_packs() const { return out.head_dim % pack_size == 0; }
  constexpr int group() const { return static_cast<int>(q.columns / k.columns); }
  constexpr int64_t tasks_of_query() const { return k.columns / out.head_dim * runs_in(group(), most_heads); }
  int64_t tasks() const { return q.rows * tasks_of_query() * out.splits; }

  struct Shared {
    float weights[most_heads][tile_keys];
    RunningSoftmax softmax[most_heads];
    float shrink[most_heads];  // Of what the earlier tiles gave.
  };

  struct Task {
    int64_t query;
    int split, kv_column, first_head, heads;
    PastKeys keys;
  };

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t index, const View& queries, const View& keys,
                                  const View& values) const {
    const int64_t query = index / out.splits / tasks_of_query(), part = index / out.splits % tasks_of_query();
    const int parts = static_cast<int>(runs_in(group(), most_heads));
    const int kv_head = static_cast<int>(part) / parts, in_group = static_cast<int>(part) % parts * most_heads;
    const Task task{query,
                    static_cast<int>(index % out.splits),
                    kv_head * out.head_dim,
                    kv_head * group() + in_group,
                    run_length(group(), in_group, most_heads),
                    past[query]};
    Shared& shared = team.template shared<Shared>();
    share_out<1>(team, task.heads, [&](int head) { shared.softmax[head] = {}; });
    // A split without keys still writes its zeros.
    const int start = task.keys.first_seen(window) + task.split * tile_keys;
    for (int first = start; first == start || first < task.keys.count(); first += out.splits * tile_keys) {
      const int count = run_length(task.keys.count(), first, tile_keys);
      team.sync();
      share_out<1>(team, count, [&](int key) { score(task, task.keys.row(first + key), key, queries, keys, shared); });
      team.sync();
      for (int head = 0; head < task.heads; ++head) weigh(team, head, count, shared);
      team.sync();
      add_values(team, task, first, count, first == start, values, shared);
    }
    share_out<1>(team, task.heads, [&](int head) { out.softmax[place_of(task, head)] = shared.softmax[head]; });
  }

  DROVER_ANYWHERE int64_t place_of(const Task& task, int head) const {
    return (task.query * (q.columns / out.head_dim) + task.first_head + head) * out.splits + task.split;
  }

  template <class View>
  DROVER_ANYWHERE void score(const Task& task, int64_t row, int key, const View& queries, const View& keys,
                             Shared& shared) const {
    constexpr int step = View::step;
    Pack<most_heads> sums{};
    for (int column = 0; column < out.head_dim; column += step) {
      const Pack<step> of_key = keys.get(row, task.kv_column + column);
      for_each_lane<most_heads>([&](int head) {
        if (head >= task.heads) return;
        const Pack<step> of_query = queries.get(task.query, (task.first_head + head) * out.head_dim + column);
        for_each_lane<step>([&](int lane) { sums[head] += of_query[lane] * of_key[lane]; });
      });
    }
    for_each_lane<most_heads>([&](int head) {
      shared.weights[head][key] = cap > 0 ? cap * tanhf(scale * sums[head] / cap) : scale * sums[head];
    });
  }

  // Turns a head's scores into weights, relative to the largest score so far.
  template <class Team>
  DROVER_ANYWHERE void weigh(const Team& team, int head, int count, Shared& shared) const {
    float* const weights = shared.weights[head];
    const RunningSoftmax before = shared.softmax[head];
    float largest = before.largest;
    share_out<1>(team, count, [&](int key) { largest = fmaxf(largest, weights[key]); });
    largest = team.max(largest);
    const float sum =
        sum_over<1>(team, count, [&](int key) { return Pack<1>{weights[key] = expf(weights[key] - largest)}; });
    if (team.rank() != 0) return;
    shared.shrink[head] = expf(before.largest - largest);
    shared.softmax[head] = {largest, before.sum * shared.shrink[head] + sum};
  }

  template <class Team, class View>
  DROVER_ANYWHERE void add_values(const Team& team, const Task& task, int first, int count, bool is_first,
                                  const View& values, const Shared& shared) const {
    constexpr int step = View::step;
    share_out<step>(team, int64_t{task.heads} * out.head_dim, [&](int index) {
      const int head = index / out.head_dim, column = index % out.head_dim;
      float* const place = out.weighted + place_of(task, head) * out.head_dim + column;
      Pack<step> sums = is_first ? Pack<step>{} : load<step>(place);
      for_each_lane<step>([&](int lane) { sums[lane] *= shared.shrink[head]; });
      for (int key = 0; key < count; ++key) {
        const Pack<step> value = values.get(task.keys.row(first + key), task.kv_column + column);
        for_each_lane<step>([&](int lane) { sums[lane] += shared.weights[head][key] * value[lane]; });
      }
      store(place, sums);
    });
  }
};

// A task is one head of one query.
struct JoinSplits {
  AttentionSplits parts;
  Matrix out;
  const float* sinks = nullptr;  // One more score for each head, which has no value.

  static constexpr const char* name = "JoinSplits";
  static constexpr int team_size = 16;
  template <class C>
  using Usual = Types<C>;
  std::array<Matrix, 1> matrices() const { return {out}; }
  bool fits_packs() const { return parts.head_dim % pack_size == 0; }
  int64_t tasks() const { return out.rows * (out.columns / parts.head_dim); }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task, const View& to) const {
    constexpr int step = View::step;
    const RunningSoftmax* const each = parts.softmax + task * parts.splits;
    float largest = -FLT_MAX, sum = 0;
    for (int split = 0; split < parts.splits; ++split) largest = fmaxf(largest, each[split].largest);
    for (int split = 0; split < parts.splits; ++split) sum += each[split].sum * expf(each[split].largest - largest);
    const int64_t heads = out.columns / parts.head_dim;
    if (sinks != nullptr) sum += expf(sinks[task % heads] - largest);
    share_out<step>(team, parts.head_dim, [&](int column) {
      Pack<step> total{};
      for (int split = 0; split < parts.splits; ++split) {
        const Pack<step> values = load<step>(parts.weighted + (task * parts.splits + split) * parts.head_dim + column);
        const float share = expf(each[split].largest - largest) / sum;
        for_each_lane<step>([&](int lane) { total[lane] += share * values[lane]; });
      }
      to.set(task / heads, task % heads * parts.head_dim + column, total);
    });
  }
};

}  // namespace drover::kernels::gpu
