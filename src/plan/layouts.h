// The meshes that a config allows on a machine.
#pragma once

#include "plan/workload.h"

namespace drover {

// The ranks that the config's layout keys multiply to.
int64_t written_ranks(const Config& config);

// Unless `global_batch_size` is set, makes a step micro-batch x accumulation x the ranks that the written tensor,
// context and pipeline sizes leave.
void scale_batch_to_ranks(int64_t ranks, Config& config);

struct LayoutOptions {
  std::vector<Mesh> fast;  // From the fastest to the leanest; never empty.
  std::vector<Mesh> lean;  // Slower than recomputing, and so tried after it.
};

// Throws InputError for a layout that cannot be, with the nearest that can.
LayoutOptions layout_options(const Workload& work, const Machine& machine);

// As config keys, leaving out axes of one rank.
std::string describe_mesh(const Mesh& mesh);

}  // namespace drover
