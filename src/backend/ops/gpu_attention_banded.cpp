// Attention with a soft cap, dropout or images on tensor cores. Unlike FlashAttention, it writes each band's scores to
// memory.
#include <ATen/ops/baddbmm.h>

#include "backend/kernels/gpu/kernels.h"
#include "backend/ops/gpu_attention_kernels.h"
#include "backend/ops/raw_views.h"

namespace drover::ops {
namespace {

// out = scale x a b, or out += that, for each KV head. `out` may be fp32.
void multiply_batches(const at::Tensor& a, const at::Tensor& b, at::Tensor out, float scale, bool accumulate = false) {
  if (out.scalar_type() == a.scalar_type()) {
    out.baddbmm_(a, b, accumulate ? 1 : 0, scale);
  } else {
    at::baddbmm_out(out, out, a, b, at::kFloat, accumulate ? 1 : 0, scale);
  }
}

// Some queries of one document, and the keys that they see.
struct QueryBand {
  kernels::gpu::ScoreBand scores;
  int64_t key_count = 0;

  // From [KV heads, tokens, ...] to this band's [KV heads, rows, head_dim]. A group's query heads count as rows.
  at::Tensor queries(const at::Tensor& all) const {
    return all.narrow(1, scores.first_query, scores.queries).flatten(1, 2);
  }
  at::Tensor keys(const at::Tensor& all) const { return all.narrow(1, scores.first_key, key_count); }

  // [KV heads, rows, keys], with aligned rows.
  at::Tensor empty(const at::Tensor& like, at::ScalarType type) const {
    constexpr int64_t pack = kernels::gpu::pack_size;
    return like
        .new_empty(
            {scores.heads / scores.group, scores.queries * scores.group, pack * divide_rounding_up(key_count, pack)},
            type)
        .narrow(2, 0, key_count);
  }
};

class Banded final : public Operations {
 public:
  explicit Banded(LaunchKernel launch) : launch_(std::move(launch)) {}

  void attention_forward(const Attention& attention, const at::Tensor& out,
                         const at::Tensor& log_sum_exp) const override {
    const auto [q, k, v] = by_kv_head(attention);
    const at::Tensor result = q.new_empty(q.sizes());
    for (const QueryBand& band : bands(attention, log_sum_exp)) {
      const at::Tensor scores = band.empty(q, at::kFloat), probabilities = band.empty(q, q.scalar_type());
      multiply_batches(band.queries(q), band.keys(k).mT(), scores, attention.scale);
      launch_({kernels::gpu::BandSoftmaxForward{rows_of(scores), rows_of(probabilities), band.scores}});
      multiply_batches(probabilities, band.keys(v), band.queries(result), 1);
    }
    grouped(out, attention).copy_(result);
  }

  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override {
    const auto [q, k, v] = by_kv_head(attention);
    const at::Tensor incoming = grouped(out_grad, attention).contiguous(), q_grad = q.new_empty(q.sizes());
    const at::Tensor k_grad = k.new_zeros(k.sizes(), at::kFloat), v_grad = k.new_zeros(k.sizes(), at::kFloat);
    for (const QueryBand& band : bands(attention, log_sum_exp)) {
      const at::Tensor scores = band.empty(q, at::kFloat), probabilities_grad = band.empty(q, at::kFloat);
      const at::Tensor probabilities = band.empty(q, q.scalar_type()), scores_grad = band.empty(q, q.scalar_type());
      multiply_batches(band.queries(q), band.keys(k).mT(), scores, attention.scale);
      multiply_batches(band.queries(incoming), band.keys(v).mT(), probabilities_grad, 1);
      launch_({kernels::gpu::BandSoftmaxBackward{rows_of(scores), rows_of(probabilities_grad), rows_of(probabilities),
                                                 rows_of(scores_grad), matrix(out), matrix(out_grad), band.scores}});
      multiply_batches(probabilities.mT(), band.queries(incoming), band.keys(v_grad), 1, true);
      multiply_batches(scores_grad.mT(), band.queries(q), band.keys(k_grad), attention.scale, true);
      multiply_batches(scores_grad, band.keys(k), band.queries(q_grad), attention.scale);
    }
    grouped(gradients.q, attention).copy_(q_grad);
    grouped(gradients.k, attention).select(2, 0).copy_(k_grad);
    grouped(gradients.v, attention).select(2, 0).copy_(v_grad);
  }

 private:
  // [KV heads, tokens, heads to each, head_dim]
  static at::Tensor grouped(const at::Tensor& x, const Attention& attention) {
    return x.unflatten(1, {attention.k.size(1) / attention.head_dim, -1, attention.head_dim}).transpose(0, 1);
  }

  static QueryKeyValue by_kv_head(const Attention& attention) {
    return {grouped(attention.q, attention).contiguous(), grouped(attention.k, attention).select(2, 0),
            grouped(attention.v, attention).select(2, 0)};
  }

  static kernels::Matrix rows_of(const at::Tensor& scores) {
    return matrix(scores.as_strided({scores.size(0) * scores.size(1), scores.stride(1)}, {scores.stride(1), 1}));
  }

  static std::vector<QueryBand> bands(const Attention& attention, const at::Tensor& log_sum_exp) {
    const auto heads = static_cast<int>(attention.q.size(1) / attention.head_dim);
    const auto group = static_cast<int>(attention.q.size(1) / attention.k.size(1));
    std::vector<QueryBand> all;
    for (int64_t start = 0; const int32_t end : attention.document_starts) {
      const int64_t most = queries_in_band(heads, end - start);
      const Range document{start, end - start};
      for (int64_t first = start; first < end; first += all.back().scores.queries) {
        const int64_t queries = std::min(most, attention.lookahead.run_end(first, document) - first);
        const Range span = attention.lookahead.span_of(first, document);
        const int64_t span_first = attention.lookahead.outreaches_window && span.count > 0 ? span.first : end;
        const int64_t first_key =
            attention.window > 0 ? std::max(start, std::min(span_first, first - attention.window)) : start;
        all.push_back({{first, queries, first_key, start, heads, group, attention.window, attention.cap,
                        raw(attention.dropout), elements(log_sum_exp), span_first, span.end()},
                       std::max(first + queries, span.end()) - first_key});
      }
      start = end;
    }
    return all;
  }

  LaunchKernel launch_;
};

}  // namespace

std::unique_ptr<Operations> make_banded_attention(LaunchKernel launch) {
  return std::make_unique<Banded>(std::move(launch));
}

}  // namespace drover::ops
