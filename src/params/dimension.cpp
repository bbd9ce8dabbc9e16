#include "params/dimension.h"

namespace drover::params {

HeadShard head_shard(const Heads& heads, int64_t ranks, int64_t rank) {
  const int64_t group = heads.query / heads.kv;
  if (ranks <= heads.kv) {
    const Range kv = even_split(heads.kv, ranks, rank);
    return {{kv.first * group, kv.count * group}, kv, {rank, 1}};
  }
  int64_t head = 0;
  while (!even_split(ranks, heads.kv, head).contains(rank)) ++head;
  const Range replicas = even_split(ranks, heads.kv, head);
  const Range within = even_split(group, replicas.count, rank - replicas.first);
  return {{head * group + within.first, within.count}, {head, 1}, replicas};
}

Range Dimension::part(int64_t ranks, int64_t rank) const {
  if (split == Split::none) return {0, size};
  if (split == Split::even) return even_split(size, ranks, rank);
  const HeadShard shard = head_shard(heads, ranks, rank);
  const Range& own = split == Split::query_heads ? shard.query : shard.kv;
  return {own.first * heads.dim, own.count * heads.dim};
}

}  // namespace drover::params
