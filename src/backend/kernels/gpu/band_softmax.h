// Attention's softmax on a band of scores, with the mask, the soft cap and dropout. cuBLAS does the matmuls around it.
#pragma once

#include <limits>

#include "backend/kernels/gpu/elementwise.h"

namespace drover::kernels::gpu {

// Its matrices are [KV heads x queries x query heads of a group, keys], with columns padded to whole packs. A task is a
// row.
struct ScoreBand {
  int64_t first_query = 0, queries = 0, first_key = 0, document_start = 0;
  int heads = 0, group = 0;
  int64_t window = 0;
  float cap = 0;
  Dropout dropout;
  float* log_sum_exp = nullptr;  // [tokens, heads]
  // Whatever the window, a query sees back to the first of these keys. It also sees up to the second.
  int64_t seen_from = std::numeric_limits<int64_t>::max(), seen_until = 0;

  struct Row {
    int64_t token;
    int head, first_seen, last_seen;
    uint32_t first_in_document;
    float cap;

    // Minus infinity where the query does not see the key.
    template <size_t step>
    DROVER_ANYWHERE std::array<float, step> masked(const std::array<float, step>& scores, int column) const {
      return pack_of<step>([&](int lane) {
        if (column + lane < first_seen || column + lane > last_seen) return -INFINITY;
        return cap > 0 ? cap * tanhf(scores[lane] / cap) : scores[lane];
      });
    }
  };

  DROVER_ANYWHERE Row row(int64_t index) const {
    const int64_t token = first_query + index / group % queries;
    const int64_t window_first = window > 0 && token - window >= first_key ? token + 1 - window : first_key;
    return {token,
            static_cast<int>(index / group / queries * group + index % group),
            static_cast<int>((seen_from < window_first ? seen_from : window_first) - first_key),
            static_cast<int>((token < seen_until ? seen_until - 1 : token) - first_key),
            static_cast<uint32_t>(first_key - document_start),
            cap};
  }
};

struct BandSoftmaxForward {
  Matrix scores, probabilities;  // The latter are after dropout.
  ScoreBand band;

  static constexpr const char* name = "BandSoftmaxForward";
  static constexpr int team_size = 32;
  template <class C>
  using Usual = Types<float, C>;
  std::array<Matrix, 2> matrices() const { return {scores, probabilities}; }
  static bool fits_packs() { return true; }
  int64_t tasks() const { return scores.rows; }

  template <class Team, class From, class To>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t index, const From& from, const To& to) const {
    constexpr int step = From::step;
    const ScoreBand::Row row = band.row(index);
    RunningSoftmax own;
    share_out<step>(team, row.last_seen + 1, [&](int column) { own.add(row.masked(from.get(index, column), column)); });
    const RunningSoftmax softmax = own.over(team);
    const float log_sum = softmax.largest + logf(softmax.sum);
    if (team.rank() == 0) band.log_sum_exp[row.token * band.heads + row.head] = log_sum;
    const RowDropout factor(band.dropout, row.token, row.head);
    share_out<step>(team, scores.columns, [&](int column) {
      if (column > row.last_seen) return to.set(index, column, {});
      const Pack<step> values = row.masked(from.get(index, column), column);
      to.set(index, column, pack_of<step>([&](int lane) {
               return expf(values[lane] - log_sum) * factor(row.first_in_document + column + lane);
             }));
    });
  }
};

struct BandSoftmaxBackward {
  Matrix scores, probabilities_grad;
  Matrix probabilities, scores_grad;  // The results.
  Matrix out, out_grad;               // Attention's own, for all tokens.
  ScoreBand band;

  static constexpr const char* name = "BandSoftmaxBackward";
  static constexpr int team_size = 32;
  template <class C>
  using Usual = Types<float, float, C, C, C, C>;
  std::array<Matrix, 6> matrices() const {
    return {scores, probabilities_grad, probabilities, scores_grad, out, out_grad};
  }
  bool fits_packs() const { return out.columns / band.heads % pack_size == 0; }
  int64_t tasks() const { return scores.rows; }

  template <class Team, class Wide, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t index, const Wide& from, const Wide& incoming,
                                  const View& kept, const View& outgoing, const View& result,
                                  const View& result_grad) const {
    constexpr int step = View::step;
    const ScoreBand::Row row = band.row(index);
    const int64_t head_dim = out.columns / band.heads;
    const float mean = sum_over<step>(team, head_dim, [&](int column) {
      const Pack<step> a = result.get(row.token, row.head * head_dim + column);
      const Pack<step> b = result_grad.get(row.token, row.head * head_dim + column);
      return pack_of<step>([&](int lane) { return a[lane] * b[lane]; });
    });
    const float log_sum = band.log_sum_exp[row.token * band.heads + row.head];
    const RowDropout factor(band.dropout, row.token, row.head);
    share_out<step>(team, scores.columns, [&](int column) {
      Pack<step> dropped{}, gradient{};
      if (column <= row.last_seen) {
        const Pack<step> values = row.masked(from.get(index, column), column), given = incoming.get(index, column);
        for_each_lane<step>([&](int lane) {
          if (values[lane] == -INFINITY) return;
          const float probability = expf(values[lane] - log_sum), keep = factor(row.first_in_document + column + lane);
          const float tanh = band.cap > 0 ? values[lane] / band.cap : 0;
          dropped[lane] = probability * keep;
          gradient[lane] = probability * (given[lane] * keep - mean) * (1 - tanh * tanh);
        });
      }
      kept.set(index, column, dropped);
      outgoing.set(index, column, gradient);
    });
  }
};

}  // namespace drover::kernels::gpu
