// A run's plan on a machine: memory, the choices that make it fit, and disk.
#pragma once

#include "plan/fit.h"
#include "train/setup/data_checks.h"

namespace drover::train {

// A machine other than this one, of whose memory and disks only this is known. `memory_limit` is each rank's.
struct OtherMachine {
  std::optional<backend::DeviceKind> device;  // Unset: as here.
  int64_t ranks_per_host = 1;
  int64_t hosts = 1;
  std::optional<int64_t> host_memory;
  bool has_these_disks = false;  // It is this machine, with more ranks.
  const backend::GpuModel* gpu = nullptr;
};

// In `output_dir`.
struct DiskPlan {
  int64_t export_bytes = 0;
  int64_t checkpoint_bytes = 0;      // Of one.
  int64_t checkpoints = 0;           // The most at once that the config asks for.
  int64_t optional_checkpoints = 0;  // Those that are skipped when there is no room.
  std::optional<int64_t> free_bytes;

  int64_t required() const { return export_bytes + checkpoints * checkpoint_bytes; }
  int64_t total() const { return required() + optional_checkpoints * checkpoint_bytes; }
  bool fits() const { return required() <= free_bytes.value_or(required()); }
};

struct StepEstimate {
  double flops = 0;
  std::optional<double> seconds;  // Unset for a GPU whose speed is not known.
  std::string assumption;
};

struct RunPlan {
  plan::Workload work;
  backend::Machine machine;
  std::string memory_source;  // What sets the host's memory, for messages.
  int64_t steps = 0;
  DiskPlan disk;
  plan::Fit fit;
  std::optional<StepEstimate> estimate;  // Only in a plan that was asked for.

  bool fits() const { return fit.fits() && disk.fits(); }
};

struct PlanRequest {
  bool has_data = false;  // Otherwise every sequence is taken as full, and the config has `max_steps`.
  const data::BatchPlan* batches = nullptr;  // Of that data; null for a stream.
  const comm::Job* job = nullptr;            // Whose ranks all make the call, and get the same plan.
  std::optional<OtherMachine> machine;       // In place of the job's.
  int64_t stream_bytes_seen = 0;             // What making a stream's first sequences has taken.
  bool replaces_checkpoints = false;         // Whether those in `output_dir` count as room.
};

RunPlan plan_training(const PreparedRun& run, const PlanRequest& request);
RunPlan plan_evaluation(const PreparedRun& run, const comm::Job& job);
StepEstimate estimate_step(const RunPlan& plan);  // On a CPU, it times a matmul.

// The size of the files that the config's data is prepared from, which leaves out a stream's. Those that cannot be
// found count as empty. Unset if some are on the Hub, which is not asked.
std::optional<int64_t> data_file_bytes(const config::DataConfig& config);

}  // namespace drover::train
