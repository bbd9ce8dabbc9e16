#include "comm/ranks.h"

#include <ATen/ops/zeros.h>

#include "backend/device/gpu.h"

namespace drover::comm {
namespace {

// A first message blocks the host and takes memory, which is safe only while nothing else is under way.
void greet_neighbours(const Group& pipeline, bool is_ring, at::Device device) {
  std::vector<P2pOp> sends, receives;
  for (int64_t peer = 0; peer < pipeline.size(); ++peer) {
    const int64_t distance = std::abs(peer - pipeline.rank());
    if (distance == 0 || (distance > 1 && !(is_ring && distance == pipeline.size() - 1))) continue;
    for (std::vector<P2pOp>* p2p_ops : {&sends, &receives})
      p2p_ops->push_back({peer, at::zeros({1}, at::TensorOptions(device))});
  }
  pipeline.send_receive(std::move(sends), std::move(receives)).wait();
  backend::gpu_runtime()->wait_for_current_stream();
}

}  // namespace

Ranks ranks_on(const Job& job, const Mesh& mesh, const Range& kv_replicas, at::Device device, bool sums_as_bf16) {
  const Axes here = mesh.coordinates(job.world().rank());
  // The ranks that differ from this one only along `axes`. There are more groups than channels, so those that can share
  // no two ranks take the same one.
  const auto along = [&](std::initializer_list<int64_t Axes::*> axes, int channel, const auto& admits) {
    std::vector<int64_t> members;
    for (int64_t rank = 0; rank < mesh.ranks(); ++rank) {
      Axes there = mesh.coordinates(rank);
      if (rank != job.world().rank() && !(admits(here) && admits(there))) continue;
      for (const auto axis : axes) there.*axis = here.*axis;
      if (there == here) members.push_back(rank);
    }
    return job.group(std::move(members), channel);
  };
  const auto has_same_experts = [&](const Axes& at) { return mesh.expert_index(at) == mesh.expert_index(here); };
  const auto has_other_experts = [&](const Axes& at) {
    return mesh.with_same_experts(at) == mesh.with_same_experts(here);
  };
  const auto all = [](const Axes&) { return true; };
  Ranks ranks{.world = job.world(),
              .pipeline = along({&Axes::pipeline}, 2, all),
              .context = along({&Axes::context}, 2, all),
              .tensor = along({&Axes::tensor}, 2, all),
              .kv_replicas = along({&Axes::tensor}, 3, [&](const Axes& at) { return kv_replicas.contains(at.tensor); }),
              .ends = along({&Axes::pipeline}, 3,
                            [&](const Axes& at) { return at.pipeline == 0 || at.pipeline == mesh.size.pipeline - 1; }),
              .experts = along({&Axes::replicate, &Axes::shard}, 4, has_other_experts),
              .holders = {Holders{along({&Axes::shard}, 2, all), along({&Axes::replicate, &Axes::context}, 3, all)},
                          Holders{along({&Axes::shard}, 4, has_same_experts),
                                  along({&Axes::replicate, &Axes::context}, 4, has_same_experts)}},
              .sequence_parallel = mesh.sequence_parallel};
  if (device.is_cpu()) return ranks;

  auto& [of_all, of_experts] = ranks.holders;
  int lane = 0;
  const auto link = [&](std::initializer_list<Group*> groups) {
    for (Group* group : groups) *group = job.on_gpus(*group, lane++);
  };
  link({&ranks.world, &of_all.shard, &ranks.context, &ranks.tensor, &of_all.replicas, &ranks.kv_replicas, &ranks.ends,
        &ranks.pipeline});
  greet_neighbours(ranks.pipeline, mesh.virtual_stages > 1, device);
  if (mesh.expert > 1) link({&ranks.experts, &of_experts.shard, &of_experts.replicas});
  ranks.ends.start_on_gpus_when_awaited();
  for (Group* group : {&ranks.tensor, &of_all.shard, &of_all.replicas, &of_experts.shard, &of_experts.replicas}) {
    if (sums_as_bf16) group->sum_as_bf16();
  }
  return ranks;
}

}  // namespace drover::comm
