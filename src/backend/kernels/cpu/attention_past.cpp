// Attention of single queries over a KV cache. A task is a run of one query's keys, for the query heads that share a KV
// head. So each key is read once, and one long sequence still has work for every thread.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/attention_past.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/tile_operands_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int32_t split_keys = 256;
constexpr int64_t most_heads = 4;  // Whose sums are in registers at once.

// What a split gives for one head, in a row of floats: its weighted values, and then these.
enum Statistic : int64_t { largest_score, sum_of_weights, statistic_count };

struct Split {
  int64_t query, kv_head;
  int32_t first, keys;
  bool is_last;
};

// Leaves the sum of each of `count` vectors at the start of `vectors`. `count` is a multiple of a vector's lanes.
void sum_each_vector(float* vectors, int64_t count) {
  for (int64_t floats = count * lanes(); floats > count; floats /= 2) {
    for (int64_t at = 0; at < floats; at += 2 * lanes()) {
      const Floats low = load(vectors + at), high = load(vectors + at + lanes());
      store(hn::Add(hn::ConcatEven(FloatTag(), high, low), hn::ConcatOdd(FloatTag(), high, low)), vectors + at / 2);
    }
  }
}

template <class Stored, int heads>
class SomeHeads {
 public:
  // `memory` has `room()` floats for each head.
  SomeHeads(const Attention& attention, const PastKeys& past, const Split& split, float* memory)
      : attention_(attention), past_(past), split_(split), weights_(memory) {}

  static int64_t room() { return split_keys * lanes(); }

  void run(int64_t first_head, float* results, int64_t result_floats) const {
    const int64_t size = attention_.head_dim;
    const Stored* const queries =
        static_cast<const Stored*>(attention_.q.data) + split_.query * attention_.q.stride + first_head * size;
    constexpr bool can_pair = target_takes_pairs && !std::is_same_v<Stored, float>;
    can_pair&& size % (2 * lanes()) == 0 ? score<can_pair>(queries) : score<false>(queries);
    for (int64_t head = 0; head < heads; ++head) weigh(weights_ + head * room(), results + head * result_floats + size);
    int64_t at = 0;
    for (; at + 2 * lanes() <= size; at += 2 * lanes()) add_values<true>(at, lanes(), results, result_floats);
    for (; at < size; at += lanes()) add_values<false>(at, std::min(lanes(), size - at), results, result_floats);
  }

 private:
  HWY_INLINE const Stored* row_of(const Matrix& cache, int32_t key) const {
    return static_cast<const Stored*>(cache.data) + past_.row(split_.first + key) * cache.stride +
           split_.kv_head * attention_.head_dim;
  }

  template <class Visit>
  HWY_INLINE static void for_each_head(Floats& a, Floats& b, Floats& c, Floats& d, const Visit& visit) {
    visit(0, a);
    if constexpr (heads > 1) visit(1, b);
    if constexpr (heads > 2) visit(2, c);
    if constexpr (heads > 3) visit(3, d);
  }

  // Leaves a vector of partial sums for each head and key.
  template <bool paired>
  void score(const Stored* queries) const {
    const int64_t size = attention_.head_dim, step = paired ? 2 * lanes() : lanes();
    const auto cells = [&](const Stored* from, int64_t at) DROVER_INLINE {
      if constexpr (paired) return load_pairs(from + at);
      return load(from + at, std::min(lanes(), size - at));
    };
    for (int32_t key = 0; key < split_.keys; ++key) {
      // A cache's rows are far apart, which defeats the processor's own prefetching.
      constexpr int32_t ahead = 12;
      const Stored* const later = row_of(attention_.k, std::min(key + ahead, split_.keys - 1));
      const Stored *const row = row_of(attention_.k, key), *const value = row_of(attention_.v, key);
      Floats s0 = zeros(), s1 = zeros(), s2 = zeros(), s3 = zeros();
      for (int64_t at = 0; at < size; at += step) {
        __builtin_prefetch(later + at);
        __builtin_prefetch(value + at, 0, 2);
        const Floats of_key = cells(row, at);
        for_each_head(s0, s1, s2, s3, [&](int64_t head, Floats& sum) DROVER_INLINE {
          sum = multiply_add<paired>(cells(queries + head * size, at), of_key, sum);
        });
      }
      for_each_head(s0, s1, s2, s3, [&](int64_t head, Floats& sum) DROVER_INLINE {
        store(sum, weights_ + head * room() + key * lanes());
      });
    }
  }

  // Turns those into weights, relative to the largest score.
  void weigh(float* weights, float* statistics) const {
    const int64_t keys = split_.keys, padded = round_up(keys, lanes());
    std::fill(weights + keys * lanes(), weights + padded * lanes(), 0.0F);
    sum_each_vector(weights, padded);
    for (int64_t at = 0; at < padded; at += lanes())
      store(hn::Mul(load(weights + at), splat(attention_.scale)), weights + at);
    for (int64_t key = 0; key < keys && attention_.cap > 0; ++key)
      weights[key] = attention_.cap * std::tanh(weights[key] / attention_.cap);
    const float largest = statistics[largest_score] = largest_of(weights, keys);
    statistics[sum_of_weights] = static_cast<float>(sum_over(keys, [&](int64_t at, int64_t) DROVER_INLINE {
      const Floats weight = exponential(hn::Sub(load(weights + at), splat(largest)));
      store(weight, weights + at);
      return weight;
    }));
  }

  // For one or two vectors of columns.
  template <bool two>
  HWY_INLINE void add_values(int64_t at, int64_t count, float* results, int64_t result_floats) const {
    Floats s0 = zeros(), s1 = zeros(), s2 = zeros(), s3 = zeros(), t0 = zeros(), t1 = zeros(), t2 = zeros(),
           t3 = zeros();
    for (int32_t key = 0; key < split_.keys; ++key) {
      const Stored* const row = row_of(attention_.v, key) + at;
      const auto add = [&](Floats values, Floats& a, Floats& b, Floats& c, Floats& d) DROVER_INLINE {
        for_each_head(a, b, c, d, [&](int64_t head, Floats& sum) DROVER_INLINE {
          sum = hn::MulAdd(splat(weights_[head * room() + key]), values, sum);
        });
      };
      add(load(row, count), s0, s1, s2, s3);
      if constexpr (two) add(load(row + lanes()), t0, t1, t2, t3);
    }
    for_each_head(s0, s1, s2, s3, [&](int64_t head, Floats& sum) DROVER_INLINE {
      store(sum, results + head * result_floats + at, count);
    });
    if constexpr (two) {
      for_each_head(t0, t1, t2, t3, [&](int64_t head, Floats& sum) DROVER_INLINE {
        store(sum, results + head * result_floats + at + lanes());
      });
    }
  }

  const Attention& attention_;
  PastKeys past_;
  Split split_;
  float* weights_;
};

template <class Stored>
void attend_split(const Attention& attention, const PastKeys& past, const Split& split, float* memory, float* results,
                  int64_t result_floats) {
  const int64_t group = attention.q.columns / attention.k.columns;
  for (int64_t done = 0; done < group; done += most_heads) {
    const auto run = [&](const auto& some) HWY_ATTR {
      some.run(split.kv_head * group + done, results + done * result_floats, result_floats);
    };
    if (group - done == 1) run(SomeHeads<Stored, 1>(attention, past, split, memory));
    if (group - done == 2) run(SomeHeads<Stored, 2>(attention, past, split, memory));
    if (group - done == 3) run(SomeHeads<Stored, 3>(attention, past, split, memory));
    if (group - done >= 4) run(SomeHeads<Stored, 4>(attention, past, split, memory));
  }
}

// One head's results of `splits` splits, which are `spacing` floats apart.
void join_splits(const float* results, int64_t splits, int64_t spacing, int64_t size, const float* sink,
                 const Row out) {
  float largest = -std::numeric_limits<float>::infinity(), total = 0;
  for (int64_t split = 0; split < splits; ++split)
    largest = std::max(largest, results[split * spacing + size + largest_score]);
  const auto shrink = [&](int64_t split) {
    return splits == 1 ? 1 : std::exp(results[split * spacing + size + largest_score] - largest);
  };
  for (int64_t split = 0; split < splits; ++split)
    total += shrink(split) * results[split * spacing + size + sum_of_weights];
  if (sink != nullptr) total += std::exp(*sink - largest);
  for_each_vector(size, [&](int64_t at, int64_t count) DROVER_INLINE {
    Floats sum = zeros();
    for (int64_t split = 0; split < splits; ++split)
      sum = hn::MulAdd(load(results + split * spacing + at, count), splat(shrink(split) / total), sum);
    out.set(at, count, sum);
  });
}

void attend_all(const Attention& attention, std::span<const PastKeys> past, const Matrix& out) {
  const int64_t size = attention.head_dim, group = attention.q.columns / attention.k.columns;
  std::vector<Split> splits;
  int64_t keys = 0;
  for (int64_t query = 0; query < std::ssize(past); ++query) {
    const int32_t start = past[query].first_seen(attention.window), end = past[query].count();
    for (int64_t kv_head = 0; kv_head < attention.k.columns / size; ++kv_head, keys += end - start) {
      for (int32_t first = start; first < end; first += split_keys)
        splits.push_back({query, kv_head, first, std::min(split_keys, end - first), first + split_keys >= end});
    }
  }
  if (splits.empty()) return;
  const int64_t count = std::ssize(splits), result_floats = round_up(size + statistic_count, line_floats);
  const int64_t spacing = group * result_floats, thread_floats = most_heads * SomeHeads<float, 1>::room();
  const int threads = threads_for(count, keys / count * size * group);
  float* const memory = scratch(threads * thread_floats + count * spacing);
  float* const results = memory + threads * thread_floats;
  for_each_task(threads, count, [&](int thread, int64_t index) HWY_ATTR {
    (attention.q.element == Element::f32
         ? attend_split<float>
         : attend_split<hwy::bfloat16_t>)(attention, past[splits[index].query], splits[index],
                                          memory + thread * thread_floats, results + index * spacing, result_floats);
  });
  for (int64_t first = 0, index = 0; index < count; ++index) {
    const Split& split = splits[index];
    if (!split.is_last) continue;
    for (int64_t in_group = 0; in_group < group; ++in_group) {
      const int64_t head = split.kv_head * group + in_group;
      join_splits(results + first * spacing + in_group * result_floats, index + 1 - first, spacing, size,
                  attention.sinks != nullptr ? attention.sinks + head : nullptr, Row(out, split.query, head * size));
    }
    first = index + 1;
  }
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(attend_all);

void attend_to_cache(const Attention& attention, std::span<const PastKeys> past, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(attend_all)(attention, past, out);
}

}  // namespace drover::kernels::cpu
#endif
