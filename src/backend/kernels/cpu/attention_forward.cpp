// Attention's forward pass: tiles of scores, and a softmax that is kept up to date as they come.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/attention_forward.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/attention_inl.h"
#include "backend/kernels/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

class Forward {
 public:
  Forward(const Attention& attention, int64_t longest, Buffers& buffers)
      : tiles_(attention, longest, buffers),
        values_(buffers.take(longest * tiles_.stride)),
        weighted_(buffers.take(tiles_.stride * tile_stride)),
        largest_(buffers.take(tile_queries)),
        sums_(buffers.take(tile_queries)) {}

  // Attends from positions [begin, end) of `head`.
  void run(const Head& head, int64_t begin, int64_t end, const Matrix& out, float* log_sum_exp) const {
    const Attention& attention = tiles_.attention;
    const int64_t first_key = first_key_read(attention, head, begin);
    const int64_t keys = keys_seen(attention, head, end - 1).end() - first_key;
    pack_along_rows(key_block(attention, attention.k, head, first_key, keys), tiles_.paired,
                    tiles_.keys + first_key * tiles_.key_stride, tiles_.key_stride);
    pack_across_rows(key_block(attention, attention.v, head, first_key, keys), tiles_.paired,
                     values_ + cells_for(first_key, tiles_.paired) * tiles_.stride, tiles_.stride);
    for (int64_t first = begin; first < end; first += tile_queries) {
      const int64_t queries = std::min(tile_queries, end - first);
      tiles_.load_queries(head, first, queries);
      std::fill_n(weighted_, attention.head_dim * tile_stride, 0.0F);
      // Finite, so that a query that sees none of its first tile gets zeros from it, not NaN.
      std::fill_n(largest_, tile_queries, std::numeric_limits<float>::lowest());
      std::fill_n(sums_, tile_queries, 0.0F);
      for_each_tile(attention, head, first, queries, [&](const Tile& tile) DROVER_INLINE {
        tiles_.score(head, tile);
        for (int64_t column = tile.begin; column < tile.end; column += lanes()) update_softmax(tile, column);
        tiles_.add_over_keys(tile, tiles_.scores, values_, 1, weighted_);
      });
      for (int64_t query = 0; query < queries; ++query) {
        const int64_t token = head.start + first + query;
        log_sum_exp[token * head_count(attention) + head.index] = largest_[query] + std::log(sums_[query]);
      }
      for (int64_t column = 0; column < queries; column += lanes())
        scale_weighted(column, hn::Div(splat(1), load(sums_ + column)));
      tiles_.store_columns(weighted_, query_block(attention, out, head, first, queries));
    }
  }

 private:
  // Turns one vector of columns from scores into weights, relative to the largest score so far.
  void update_softmax(const Tile tile, int64_t column) const {
    const Attention& attention = tiles_.attention;
    float* const scores = tiles_.scores + column;
    const Floats before = load(largest_ + column);
    Floats largest = before;
    for (int64_t key = 0; key < tile.keys; ++key) largest = hn::Max(largest, load(scores + key * tile_stride));

    const bool drops = attention.dropout.probability > 0;
    const DropoutMask mask(attention.dropout);
    Floats sum = zeros();
    for (int64_t key = 0; key < tile.keys; ++key) {
      Floats weights = exponential(hn::Sub(load(scores + key * tile_stride), largest));
      sum = hn::Add(sum, weights);
      if (drops) weights = hn::Mul(weights, tiles_.dropout_factors(mask, tile.first_key + key, column));
      store(weights, scores + key * tile_stride);
    }

    const Floats shrink = exponential(hn::Sub(before, largest));
    store(largest, largest_ + column);
    store(hn::MulAdd(load(sums_ + column), shrink, sum), sums_ + column);
    if (!hn::AllTrue(FloatTag(), hn::Eq(before, largest))) scale_weighted(column, shrink);
  }

  HWY_INLINE void scale_weighted(int64_t column, Floats factors) const {
    float* const end = weighted_ + tiles_.attention.head_dim * tile_stride;
    for (float* row = weighted_; row < end; row += tile_stride)
      store(hn::Mul(load(row + column), factors), row + column);
  }

  HeadTiles tiles_;
  float* values_;    // [length, stride], packed across rows.
  float* weighted_;  // [stride, queries]: the values, weighted and summed.
  float* largest_;   // [queries]
  float* sums_;      // [queries], of the weights.
};

void forward(const Attention& attention, const Matrix& out, float* log_sum_exp) {
  // Long enough to repay loading the keys, short enough to share one head among threads.
  constexpr int64_t span = 8 * tile_queries;
  struct Task {
    Head head;
    int64_t begin;
  };
  std::vector<Task> tasks;
  for (const Head& head : heads_by_length(attention)) {
    for (int64_t begin = (head.length - 1) / span * span; begin >= 0; begin -= span) tasks.push_back({head, begin});
  }
  if (tasks.empty()) return;
  const int64_t longest = tasks.front().head.length;
  const int threads = threads_for_heads(attention, std::ssize(tasks), longest);
  const int64_t floats = floats_for<Forward>(attention, longest);
  float* const memory = scratch(threads * floats);
  for_each_task(threads, std::ssize(tasks), [&](int thread, int64_t index) HWY_ATTR {
    const Task& task = tasks[index];
    Buffers buffers(memory + thread * floats);
    Forward(attention, longest, buffers)
        .run(task.head, task.begin, std::min(task.begin + span, task.head.length), out, log_sum_exp);
  });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(forward);

void attention_forward(const Attention& attention, const Matrix& out, float* log_sum_exp) {
  HWY_DYNAMIC_DISPATCH(forward)(attention, out, log_sum_exp);
}

}  // namespace drover::kernels::cpu
#endif
