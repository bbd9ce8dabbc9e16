// The groups that a rank belongs to on a mesh.
#pragma once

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
};

Ranks ranks_on(const Job& job, const Mesh& mesh, const ModelDescription& model, at::Device device);

}  // namespace drover
