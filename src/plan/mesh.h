// Ranks as a grid, and how a length is shared out among those along one axis.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace drover {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool contains(int64_t index) const { return index >= first && index < end(); }
  bool operator==(const Range&) const = default;
};

// The earlier parts take the remainder.
inline Range even_share(int64_t total, int64_t parts, int64_t index) {
  const int64_t remainder = total % parts;
  return {total / parts * index + std::min(index, remainder), total / parts + (index < remainder ? 1 : 0)};
}

inline int64_t divide_rounding_up(int64_t total, int64_t parts) { return (total + parts - 1) / parts; }

// In rising order.
inline std::vector<int64_t> divisors(int64_t number) {
  std::vector<int64_t> all;
  for (int64_t divisor = 1; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    all.push_back(divisor);
    if (divisor * divisor < number) all.push_back(number / divisor);
  }
  std::ranges::sort(all);
  return all;
}

// Sizes, or a rank's coordinates. Neighbouring ranks differ in the last axis, which talks the most.
struct Axes {
  int64_t pipeline = 1;
  int64_t replicate = 1;
  int64_t shard = 1;
  int64_t context = 1;
  int64_t tensor = 1;

  bool operator==(const Axes&) const = default;
};

struct Mesh {
  Axes size;
  int64_t zero_stage = 3;  // The shard axis splits optimizer state from 1, gradients from 2, and weights at 3.
  int64_t expert = 1;      // Data-parallel ranks that split the experts: of the shard axis, as far as it divides.

  bool operator==(const Mesh&) const = default;
  int64_t ranks() const { return size.pipeline * data_ranks() * size.context * size.tensor; }
  int64_t data_ranks() const { return size.replicate * size.shard; }
  int64_t data_index(const Axes& at) const { return at.replicate * size.shard + at.shard; }
  bool shards_gradients() const { return size.shard > 1 && zero_stage >= 2; }
  bool shards_weights() const { return size.shard > 1 && zero_stage >= 3; }

  int64_t experts_along_shard() const { return std::gcd(expert, size.shard); }
  int64_t experts_along_replicate() const { return expert / experts_along_shard(); }
  int64_t expert_index(const Axes& at) const {
    return at.replicate % experts_along_replicate() * experts_along_shard() + at.shard % experts_along_shard();
  }
  // Sizes or coordinates on the grid of the ranks that have the same experts.
  Axes with_same_experts(Axes axes) const {
    axes.replicate /= experts_along_replicate();
    axes.shard /= experts_along_shard();
    return axes;
  }

  Axes coordinates(int64_t rank) const {
    Axes at;
    for (int64_t Axes::* axis : {&Axes::tensor, &Axes::context, &Axes::shard, &Axes::replicate, &Axes::pipeline}) {
      at.*axis = rank % (size.*axis);
      rank /= size.*axis;
    }
    return at;
  }
};

}  // namespace drover
