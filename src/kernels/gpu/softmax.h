// The kernels around a softmax: the head's loss, and attention to a cache.
#pragma once

#include "kernels/gpu/team.h"

namespace drover::kernels::gpu {

// A task is a row.
struct CrossEntropy {
  Matrix logits, logits_grad;
  const int64_t* targets = nullptr;
  const float* weights = nullptr;
  float* losses = nullptr;
  LossOptions options;

  static constexpr int team_size = 512;
  int64_t tasks() const { return logits.rows; }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row) const {
    const auto logit = [&](int64_t column) { return get(logits, row, column); };
    const float smoothing = options.label_smoothing;
    const float spread = smoothing / static_cast<float>(logits.columns);
    // Read before the team first meets, since the gradient may be written over it.
    float expected = (1 - smoothing) * logit(targets[row]);
    if (smoothing != 0) expected += spread * sum_over(team, logits.columns, logit);
    float largest = -INFINITY;
    share_out(team, logits.columns, [&](int64_t column) { largest = fmaxf(largest, logit(column)); });
    largest = team.max(largest);
    const float sum = sum_over(team, logits.columns, [&](int64_t column) { return expf(logit(column) - largest); });
    const float log_sum = largest + logf(sum);
    if (team.rank() == 0) losses[row] = log_sum - expected + options.z_loss * log_sum * log_sum;
    if (logits_grad.data == nullptr) return;

    const float factor = (1 + 2 * options.z_loss * log_sum) / sum;
    share_out(team, logits.columns, [&](int64_t column) {
      const float wanted = spread + (column == targets[row] ? 1 - smoothing : 0);
      set(logits_grad, row, column, weights[row] * (factor * expf(logit(column) - largest) - wanted));
    });
  }
};

// A task is one head of one query. `out` is fp32.
struct AttendToPast {
  Matrix q, k, v, out;
  const PastKeys* past = nullptr;
  int64_t head_size = 0;
  float scale = 1;
  int64_t window = 0;
  float cap = 0;

  static constexpr int team_size = 32;
  int64_t tasks() const { return q.rows * (q.columns / head_size); }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task) const {
    const int64_t query = task / (q.columns / head_size), head = task % (q.columns / head_size);
    const int64_t own = head * head_size, shared = head / (q.columns / k.columns) * head_size;
    const PastKeys keys = past[query];
    share_out(team, head_size, [&](int64_t index) { set(out, query, own + index, 0); });
    float largest = -INFINITY, sum = 0;
    for (int32_t seen = keys.first_seen(window); seen < keys.count(); ++seen) {
      const int64_t key = keys.row(seen);
      float score = scale * sum_over(team, head_size, [&](int64_t index) {
                      return get(q, query, own + index) * get(k, key, shared + index);
                    });
      if (cap > 0) score = cap * tanhf(score / cap);
      const float before = largest;
      largest = fmaxf(largest, score);
      const float shrink = expf(before - largest), weight = expf(score - largest);
      sum = sum * shrink + weight;
      share_out(team, head_size, [&](int64_t index) {
        set(out, query, own + index, get(out, query, own + index) * shrink + weight * get(v, key, shared + index));
      });
    }
    share_out(team, head_size,
              [&](int64_t index) { set(out, query, own + index, get(out, query, own + index) / sum); });
  }
};

}  // namespace drover::kernels::gpu
