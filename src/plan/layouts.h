// The meshes that a config allows on a machine.
#pragma once

#include "plan/workload.h"

namespace drover::plan {

// The ranks that the config's layout keys multiply to.
int64_t written_ranks(const config::Config& config);

// Unless `global_batch_size` is set, makes a step micro-batch x accumulation x the ranks that the written tensor,
// context and pipeline sizes leave.
void scale_batch_to_ranks(int64_t ranks, config::Config& config);

// The layouts to choose from, the simplest first. If the config has layout keys, the others are 1, unless that would
// leave ranks idle. Throws InputError for a layout that cannot be, with the nearest that can.
std::vector<comm::Mesh> layout_options(const Workload& work, const backend::Machine& machine);
// The one with only the written sizes, and as much sharding as the config allows.
comm::Mesh most_sharded_layout(const Workload& work, const backend::Machine& machine);

// Those that would have no sequence in a step.
int64_t idle_ranks(const comm::Mesh& mesh, const config::Config& config);

// As config keys, leaving out axes of one rank.
std::string describe_mesh(const comm::Mesh& mesh);

}  // namespace drover::plan
