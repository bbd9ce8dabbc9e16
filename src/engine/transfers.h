// A pass over a schedule that brings what is away to each use, and sends it back afterwards.
#pragma once

#include "engine/schedule.h"

namespace drover::engine {

struct Offloading {
  bool parameters = false;  // Weights and their gradients.
  bool activations = false;
};

// For what is offloaded or sharded, and for the sums of gradients over ranks. Every transfer overlaps one instruction:
// a fetch the one before the use, a put the one after it. Nothing is held at the end.
Schedule with_transfers(const Schedule& schedule, const params::LocalShard& shard, const Offloading& offloading);

}  // namespace drover::engine
