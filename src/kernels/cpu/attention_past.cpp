// Attention of single queries over a key/value cache.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_past.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

// `weights` has room for every key, and `mixed` for a head.
void attend_one(const Attention& attention, const PastKeys& past, const Row& query, int64_t key_column, const Row& out,
                float* weights, float* mixed) {
  const int32_t first = past.first_seen(attention.window);
  const int32_t keys = past.count() - first;
  float largest = -std::numeric_limits<float>::infinity();
  for (int32_t index = 0; index < keys; ++index) {
    const Row key(attention.k, past.row(first + index), key_column);
    Floats sum = zeros();
    for_each_vector(attention.head_size, [&](int64_t at, int64_t count) DROVER_INLINE {
      sum = hn::MulAdd(query.get(at, count), key.get(at, count), sum);
    });
    const float score = sum_of_lanes(sum) * attention.scale;
    weights[index] = attention.cap > 0 ? attention.cap * std::tanh(score / attention.cap) : score;
    largest = std::max(largest, weights[index]);
  }
  const double total = sum_over(keys, [&](int64_t at, int64_t count) DROVER_INLINE {
    const Floats weight = exponential(hn::Sub(load(weights + at, count), splat(largest)));
    store(weight, weights + at, count);
    return weight;
  });

  std::fill_n(mixed, attention.head_size, 0.0F);
  for (int32_t index = 0; index < keys; ++index) {
    const Row value(attention.v, past.row(first + index), key_column);
    for_each_vector(attention.head_size, [&](int64_t at, int64_t count) DROVER_INLINE {
      store(hn::MulAdd(splat(weights[index]), value.get(at, count), load(mixed + at, count)), mixed + at, count);
    });
  }
  for_each_vector(attention.head_size, [&](int64_t at, int64_t count) DROVER_INLINE {
    out.set(at, count, hn::Mul(load(mixed + at, count), splat(static_cast<float>(1 / total))));
  });
}

void attend_all(const Attention& attention, std::span<const PastKeys> past, const Matrix& out) {
  const int64_t size = attention.head_size;
  const int64_t heads = attention.q.columns / size;
  const int64_t group = attention.q.columns / attention.k.columns;
  int64_t most_keys = 0;
  for (const PastKeys& keys : past) most_keys = std::max<int64_t>(most_keys, keys.count());
  const int64_t part_floats = round_up(most_keys + size, line_floats);
  const int parts = threads_for(std::ssize(past) * heads, most_keys * size);
  float* const memory = scratch(parts * part_floats);
  for_each_part(parts, std::ssize(past) * heads, [&](int part, int64_t begin, int64_t end) HWY_ATTR {
    float* const own = memory + part * part_floats;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t query = task / heads, head = task % heads;
      attend_one(attention, past[query], Row(attention.q, query, head * size), head / group * size,
                 Row(out, query, head * size), own + size, own);
    }
  });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(attend_all);

void attend_to_past(const Attention& attention, std::span<const PastKeys> past, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(attend_all)(attention, past, out);
}

}  // namespace drover::kernels::cpu
#endif
