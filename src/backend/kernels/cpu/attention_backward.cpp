// Attention's backward pass, which works out each tile of probabilities again from the log-sum-exp.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/attention_backward.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/attention_inl.h"
#include "backend/kernels/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

class Backward {
 public:
  Backward(const Attention& attention, int64_t longest, Buffers& buffers)
      : tiles_(attention, longest, buffers),
        summed_keys_(tiles_.paired ? buffers.take(longest * tiles_.stride) : tiles_.keys),
        values_(buffers.take(longest * tiles_.key_stride)),
        key_grads_(buffers.take(longest * tiles_.stride)),
        value_grads_(buffers.take(longest * tiles_.stride)),
        query_rows_(buffers.take(tile_queries * tiles_.stride)),
        out_grad_rows_(buffers.take(tile_queries * tiles_.stride)),
        out_grad_columns_(buffers.take(tiles_.stride * tile_stride)),
        query_grads_(buffers.take(tiles_.stride * tile_stride)),
        score_grads_(buffers.take(tile_keys * tile_stride)),
        log_sums_(buffers.take(tile_queries)),
        mean_grads_(buffers.take(tile_queries)) {}

  // Writes the gradient of the queries of `head`, and keeps its share of those of the keys and values.
  void run(const Head& head, const Matrix& out, const float* log_sum_exp, const Matrix& out_grad,
           const Matrix& q_grad) const {
    const Attention& attention = tiles_.attention;
    const bool paired = tiles_.paired;
    const int64_t stride = tiles_.stride;
    const Matrix keys = key_block(attention, attention.k, head, 0, head.length);
    pack_along_rows(keys, paired, tiles_.keys, tiles_.key_stride);
    if (paired) pack_across_rows(keys, paired, summed_keys_, stride);
    pack_along_rows(key_block(attention, attention.v, head, 0, head.length), paired, values_, tiles_.key_stride);
    std::fill_n(key_grads_, head.length * stride, 0.0F);
    std::fill_n(value_grads_, head.length * stride, 0.0F);
    for (int64_t first = 0; first < head.length; first += tile_queries) {
      const int64_t queries = std::min(tile_queries, head.length - first);
      const auto block = [&](const Matrix& matrix)
                             DROVER_INLINE { return query_block(attention, matrix, head, first, queries); };
      tiles_.load_queries(head, first, queries);
      pack_across_rows(block(attention.q), paired, query_rows_, stride);
      tiles_.load_columns(block(out_grad), out_grad_columns_);
      pack_across_rows(block(out_grad), paired, out_grad_rows_, stride);
      load_statistics(block(out), block(out_grad),
                      log_sum_exp + (head.start + first) * head_count(attention) + head.index);
      std::fill_n(query_grads_, attention.head_dim * tile_stride, 0.0F);
      for_each_tile(attention, head, first, queries, [&](const Tile& tile) DROVER_INLINE {
        tiles_.score(head, tile);
        tiles_.dot_products(tile, values_, out_grad_columns_, 1, score_grads_);
        through_softmax(tile);
        add_over_queries(tile, tiles_.scores, out_grad_rows_, 1, value_grads_);
        add_over_queries(tile, score_grads_, query_rows_, attention.scale, key_grads_);
        tiles_.add_over_keys(tile, score_grads_, summed_keys_, attention.scale, query_grads_);
      });
      tiles_.store_columns(query_grads_, block(q_grad));
    }
  }

  // Must follow `run` for the heads of a group in order. The sums carry over from one head of the group to the next.
  void add_to_group(const Head& head, float* key_sums, float* value_sums, const Matrix& k_grad,
                    const Matrix& v_grad) const {
    add_share(head, key_grads_, key_sums, k_grad);
    add_share(head, value_grads_, value_sums, v_grad);
  }

 private:
  void load_statistics(const Matrix& out, const Matrix& out_grad, const float* log_sum_exp) const {
    std::fill_n(log_sums_, tile_queries, 0.0F);
    std::fill_n(mean_grads_, tile_queries, 0.0F);
    for (int64_t query = 0; query < out.rows; ++query) {
      prefetch_later_row(out, query);
      const Row output(out, query);
      const Row grad(out_grad, query);
      log_sums_[query] = log_sum_exp[query * head_count(tiles_.attention)];
      mean_grads_[query] = sum_over(out.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
        return hn::Mul(output.get(at, count), grad.get(at, count));
      });
    }
  }

  // Turns scores into probabilities after dropout, and the gradient of those into that of the scores.
  void through_softmax(const Tile tile) const {
    const bool drops = tiles_.attention.dropout.probability > 0;
    const DropoutMask mask(tiles_.attention.dropout);
    const float cap = tiles_.attention.cap;
    for (int64_t column = tile.begin; column < tile.end; column += lanes()) {
      const Floats log_sum = load(log_sums_ + column);
      const Floats mean_grad = load(mean_grads_ + column);
      float* scores = tiles_.scores + column;
      float* grads = score_grads_ + column;
      for (int64_t key = 0; key < tile.keys; ++key, scores += tile_stride, grads += tile_stride) {
        const Floats probability = exponential(hn::Sub(load(scores), log_sum));
        Floats kept = probability;
        Floats grad = load(grads);
        if (drops) {
          const Floats factors = tiles_.dropout_factors(mask, tile.first_key + key, column);
          kept = hn::Mul(kept, factors);
          grad = hn::Mul(grad, factors);
        }
        grad = hn::Mul(probability, hn::Sub(grad, mean_grad));
        if (cap > 0) {
          // A hidden key's score is infinite.
          const Floats tanh = hn::Div(load(scores), splat(cap));
          grad = hn::Mul(grad, hn::Max(hn::NegMulAdd(tanh, tanh, splat(1)), zeros()));
        }
        store(kept, scores);
        store(grad, grads);
      }
    }
  }

  // by_key[key] += scale * the sum over queries of weights[key, query] by_query[query], which is packed across rows.
  void add_over_queries(const Tile& tile, const float* weights, const float* by_query, float scale,
                        float* by_key) const {
    const bool paired = tiles_.paired;
    if (paired) pack_along_rows(HeadTiles::filled_part(tile, weights), true, tiles_.paired_tile, tile_stride);
    multiply_tiles({.rows = tile.keys,
                    .columns = tiles_.attention.head_dim,
                    .depth = cells_for(tile.end - tile.begin, paired),
                    .a = paired ? tiles_.paired_tile : weights + tile.begin,
                    .a_row_stride = tile_stride,
                    .a_depth_stride = 1,
                    .b = by_query + cells_for(tile.begin, paired) * tiles_.stride,
                    .b_stride = tiles_.stride,
                    .out = by_key + tile.first_key * tiles_.stride,
                    .out_stride = tiles_.stride,
                    .accumulate = true,
                    .scale = scale,
                    .paired = paired});
  }

  void add_share(const Head& head, float* share, float* sums, const Matrix& grad) const {
    const Attention& attention = tiles_.attention;
    const int64_t member = head.index % group_size(attention);
    const bool last = member + 1 == group_size(attention);
    const int64_t floats = head.length * tiles_.stride;
    float* const total = last ? share : sums;
    if (member > 0) {
      for (int64_t at = 0; at < floats; at += lanes()) store(hn::Add(load(sums + at), load(share + at)), total + at);
    } else if (!last) {
      std::copy_n(share, floats, sums);
    }
    if (!last) return;
    copy_block(float_matrix(total, head.length, attention.head_dim, tiles_.stride),
               key_block(attention, grad, head, 0, head.length));
  }

  HeadTiles tiles_;
  float* summed_keys_;       // [length, stride], packed across rows.
  float* values_;            // [length, key_stride], packed along rows.
  float* key_grads_;         // [length, stride]
  float* value_grads_;       // [length, stride]
  float* query_rows_;        // [queries, stride], packed across rows.
  float* out_grad_rows_;     // The same.
  float* out_grad_columns_;  // [stride, queries]
  float* query_grads_;       // [stride, queries]
  float* score_grads_;       // [keys, queries]
  float* log_sums_;          // [queries]
  float* mean_grads_;        // [queries]: the gradients of the probabilities, weighted by the probabilities.
};

void backward(const Attention& attention, const Matrix& out, const float* log_sum_exp, const Matrix& out_grad,
              const Matrix& q_grad, const Matrix& k_grad, const Matrix& v_grad) {
  const std::vector<Head> heads = heads_by_length(attention);
  if (heads.empty()) return;
  const int64_t longest = heads.front().length;
  const int threads = threads_for_heads(attention, std::ssize(heads), longest);
  const int64_t floats = floats_for<Backward>(attention, longest);
  const int64_t sum_floats = longest * row_stride(attention);
  float* const memory = scratch(threads * floats + 2 * sum_floats);
  float* const sums = memory + threads * floats;
  const auto pass_of = [&](int thread) HWY_ATTR {
    Buffers buffers(memory + thread * floats);
    return Backward(attention, longest, buffers);
  };
  const auto run = [&](int thread, int64_t index)
                       HWY_ATTR { pass_of(thread).run(heads[index], out, log_sum_exp, out_grad, q_grad); };
  const auto finish = [&](int thread, int64_t index) HWY_ATTR {
    pass_of(thread).add_to_group(heads[index], sums, sums + sum_floats, k_grad, v_grad);
  };
  if (group_size(attention) > 1) return for_each_task(threads, std::ssize(heads), run, finish);
  for_each_task(threads, std::ssize(heads), [&](int thread, int64_t index) HWY_ATTR {
    run(thread, index);
    finish(thread, index);
  });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(backward);

void attention_backward(const Attention& attention, const Matrix& out, const float* log_sum_exp, const Matrix& out_grad,
                        const Matrix& q_grad, const Matrix& k_grad, const Matrix& v_grad) {
  HWY_DYNAMIC_DISPATCH(backward)(attention, out, log_sum_exp, out_grad, q_grad, k_grad, v_grad);
}

}  // namespace drover::kernels::cpu
#endif
