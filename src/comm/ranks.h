// The groups that a rank belongs to on a mesh.
#pragma once

#include <array>

#include "comm/held_by.h"
#include "comm/job.h"
#include "comm/mesh.h"

namespace drover::comm {

// The data-parallel and context-parallel ranks that hold a parameter.
struct Holders {
  Group shard;     // They split its rows,
  Group replicas;  // and these have the same rows.
};

struct Ranks {
  Group world;
  Group pipeline;
  Group context;
  Group tensor;
  Group kv_replicas;  // Tensor-parallel ranks with the same KV heads.
  Group ends;         // The first and last pipeline stage, which both have a tied embedding.
  Group experts;      // Data-parallel ranks that split the experts.
  std::array<Holders, all_held_by.size()> holders;

  bool sequence_parallel = false;  // As in the mesh.

  const Holders& holders_of(HeldBy held_by) const { return holders[static_cast<size_t>(held_by)]; }
};

// `kv_replicas` are the tensor-parallel ranks with this rank's KV heads.
Ranks ranks_on(const Job& job, const Mesh& mesh, const Range& kv_replicas, at::Device device,
               bool sums_as_bf16 = false);

}  // namespace drover::comm
