// Adds up a run's memory by following its schedule without a tensor.
#pragma once

#include <array>
#include <memory>

#include "backend/ops/dry_run.h"
#include "plan/workload.h"

namespace drover::plan {

struct Breakdown {
  int64_t weights = 0;  // Those that layers compute with.
  int64_t gradients = 0;
  int64_t optimizer = 0;  // Its state, and fp32 masters of bf16 weights.
  int64_t activations = 0;
  int64_t workspace = 0;

  int64_t total() const { return weights + gradients + optimizer + activations + workspace; }
  std::array<std::pair<const char*, int64_t>, 5> items() const {
    return {{{"weights", weights},
             {"gradients", gradients},
             {"optimizer", optimizer},
             {"activations", activations},
             {"workspace", workspace}}};
  }
};

// What a GPU takes beside tensors. These are allowances, not measurements.
namespace gpu_allowance {
constexpr int64_t context = int64_t{1} << 30;      // With the kernels' code and cuBLAS's workspaces.
constexpr int64_t collectives = int64_t{1} << 30;  // NCCL's buffers, with several ranks.
constexpr int64_t gaps_one_in = 16;                // The allocator's, as a share of the tensors that come and go.
constexpr int64_t on_host = int64_t{1} << 30;      // The runtime's libraries.
}  // namespace gpu_allowance

// Of the largest rank, unless stated.
struct MemoryPlan {
  int64_t tensor_bytes = 0;   // The most that its tensors take at once.
  int64_t program_bytes = 0;  // Code, kernels' scratch and data, which are part of a workspace below.
  int64_t allowed_bytes = 0;  // On a GPU, the allowances, which are part of its workspace.
  Breakdown device;           // At its peak, as the system would report it.
  Breakdown offloaded;        // The most that the lower tier holds.
  Breakdown host;             // Of all the ranks of a host. On a CPU it includes `device`.
  int64_t disk_bytes = 0;     // What those ranks offload to disk.

  struct Stage {
    int64_t heap_bytes = 0;  // A rank's tensors, and the room that the allocator may keep between them.
    int64_t offloaded_bytes = 0;
  };
  std::vector<Stage> stages;
};

class MemoryWalk;

// Remembers what plans for one workload have in common, since a search makes hundreds.
class MemoryPlanner {
 public:
  // Keeps the references.
  MemoryPlanner(const Workload& work, const backend::Machine& machine);
  ~MemoryPlanner();

  MemoryPlan plan(const Choices& choices) { return add_up(choices, true); }
  // Far quicker, and in no metric above the plan.
  MemoryPlan lower_bound(const Choices& choices) { return add_up(choices, false); }

  // Quicker still for a pipeline, whose first rank holds the most micro-batches.
  int64_t lower_bound_of_first_rank(const Choices& choices) {
    return plan_rank(stage_of(choices.mesh, 0), choices, false).device.total();
  }

 private:
  struct Held;
  struct Stage;

  MemoryPlan add_up(const Choices& choices, bool follows_schedule);
  Stage& stage_of(const comm::Mesh& mesh, int64_t index);
  void walk_through(Held& held, const Choices& choices, MemoryWalk& walk) const;
  Breakdown teacher_beside_student(const Held& teacher, const Choices& choices) const;
  MemoryPlan plan_rank(Stage& stage, const Choices& choices, bool follows_schedule) const;

  const Workload& work_;
  const backend::Machine& machine_;
  std::vector<PlannedModel> models_;  // The main one, and then its auxiliary models.
  std::vector<std::unique_ptr<Stage>> stages_;
};

ops::KernelChoice kernels_on(const backend::Machine& machine, const config::DeviceConfig& config);

// What the engine runs.
engine::Schedule planned_training(const params::LocalShard& shard, const Choices& choices, int64_t micro_batches);
engine::Schedule planned_evaluation(const params::LocalShard& shard, const Choices& choices, int64_t micro_batches);

}  // namespace drover::plan
