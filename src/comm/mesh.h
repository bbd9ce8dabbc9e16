// Ranks as a grid.
#pragma once

#include <cstdint>
#include <numeric>

#include "base/range.h"

namespace drover::comm {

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

  int64_t virtual_stages = 1;      // Of each pipeline rank. Stage s is on rank s modulo their number.
  bool sequence_parallel = false;  // Tensor-parallel ranks split the residual stream by tokens.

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

}  // namespace drover::comm
