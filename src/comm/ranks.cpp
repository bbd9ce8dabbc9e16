#include "comm/ranks.h"

#include <ATen/ops/zeros.h>

#include "device/gpu.h"

namespace drover {
namespace {

// A first message blocks the host and takes memory, which is safe only while nothing else is under way.
void greet_neighbours(const Group& pipeline, at::Device device) {
  std::vector<Parcel> sends, receives;
  for (const int64_t peer : {pipeline.rank() - 1, pipeline.rank() + 1}) {
    if (peer < 0 || peer == pipeline.size()) continue;
    for (std::vector<Parcel>* parcels : {&sends, &receives})
      parcels->push_back({peer, at::zeros({1}, at::TensorOptions(device))});
  }
  pipeline.exchange(std::move(sends), std::move(receives)).wait();
  gpu_runtime()->wait_for_current_stream();
}

}  // namespace

Ranks ranks_on(const Job& job, const Mesh& mesh, const ModelDescription& model, at::Device device) {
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
  const Range sharers = head_share(model, mesh.size.tensor, here.tensor).sharers;
  Ranks ranks{
      .world = job.world(),
      .pipeline = along({&Axes::pipeline}, 2, all),
      .shard = along({&Axes::shard}, 2, all),
      .context = along({&Axes::context}, 2, all),
      .tensor = along({&Axes::tensor}, 2, all),
      .replicas = along({&Axes::replicate, &Axes::context}, 3, all),
      .key_value_sharers = along({&Axes::tensor}, 3, [&](const Axes& at) { return sharers.contains(at.tensor); }),
      .ends = along({&Axes::pipeline}, 3,
                    [&](const Axes& at) { return at.pipeline == 0 || at.pipeline == mesh.size.pipeline - 1; }),
      .experts = along({&Axes::replicate, &Axes::shard}, 4, has_other_experts),
      .expert_shard = along({&Axes::shard}, 4, has_same_experts),
      .expert_replicas = along({&Axes::replicate, &Axes::context}, 4, has_same_experts)};
  if (device.is_cpu()) return ranks;

  int lane = 0;
  const auto link = [&](std::initializer_list<Group*> groups) {
    for (Group* group : groups) *group = job.on_gpus(*group, lane++);
  };
  link({&ranks.world, &ranks.shard, &ranks.context, &ranks.tensor, &ranks.replicas, &ranks.key_value_sharers,
        &ranks.ends, &ranks.pipeline});
  greet_neighbours(ranks.pipeline, device);
  if (mesh.expert > 1) link({&ranks.experts, &ranks.expert_shard, &ranks.expert_replicas});
  ranks.ends.start_on_gpus_when_awaited();
  return ranks;
}

}  // namespace drover
