// A dimension of a parameter, and how tensor-parallel ranks divide it.
#pragma once

#include "base/range.h"

namespace drover::params {

// Of grouped-query attention.
struct Heads {
  int64_t query = 0;
  int64_t kv = 0;
  int64_t dim = 0;

  bool operator==(const Heads&) const = default;
};

// A rank's heads. With fewer KV heads than ranks, several ranks have a copy of one.
struct HeadShard {
  Range query;
  Range kv;
  Range replicas;  // The ranks with these KV heads.
};

HeadShard head_shard(const Heads& heads, int64_t ranks, int64_t rank);

struct Dimension {
  enum class Split { none, even, query_heads, kv_heads };

  int64_t size = 0;
  Split split = Split::none;
  Heads heads;

  static Dimension whole(int64_t size) { return {size}; }
  static Dimension divided(int64_t size) { return {size, Split::even}; }
  // Ranks get whole units, such as heads.
  static Dimension in_units(int64_t size, int64_t units) { return queries({units, units, size / units}); }
  static Dimension queries(const Heads& heads) { return {heads.query * heads.dim, Split::query_heads, heads}; }
  static Dimension keys(const Heads& heads) { return {heads.kv * heads.dim, Split::kv_heads, heads}; }

  bool is_split() const { return split != Split::none; }
  Range part(int64_t ranks, int64_t rank) const;
  int64_t most_ranks() const { return split == Split::even ? size : heads.query; }  // Of one that is split.

  bool operator==(const Dimension&) const = default;
};

}  // namespace drover::params
