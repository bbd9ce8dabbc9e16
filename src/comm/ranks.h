// The groups that a rank belongs to on a mesh.
#pragma once

#include <array>

#include "comm/job.h"
#include "plan/placement.h"

namespace drover {

struct Ranks {
  Group world;
  Group pipeline;
  Group shard;
  Group context;
  Group tensor;
  Group replicas;           // The replicate and context axes, whose ranks have the same parameters.
  Group key_value_sharers;  // Tensor-parallel ranks with the same key/value heads.
  Group ends;               // The first and last pipeline stage, which both have a tied embedding.
  Group experts;            // Data-parallel ranks that split the experts.
  Group expert_shard;       // The ranks of `shard`,
  Group expert_replicas;    // and of `replicas`, that have the same experts.
  // `pipeline` again, for what passes from one stage to a neighbour. A GPU does a group's work in order, and no send
  // may hold up a receive.
  std::array<Group, 4> stage_links;

  const Group& stage_link(int64_t from, int64_t to) const { return stage_links[(from < to ? 0 : 2) + from % 2]; }
};

Ranks ranks_on(const Job& job, const Mesh& mesh, const ModelDescription& model, at::Device device);

}  // namespace drover
