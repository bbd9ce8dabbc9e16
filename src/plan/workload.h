// What a plan is made from: the work, the machine, and the choices that change speed and memory but not the rows of a
// step.
#pragma once

#include <optional>

#include "config/config.h"
#include "plan/batch_shapes.h"
#include "plan/transfers.h"

namespace drover {

struct Workload {
  Config config;
  ModelDescription model;
  ParameterTable table;
  RuleMatches rules;
  BatchShapes training;    // Empty for a run that only evaluates.
  BatchShapes evaluation;  // Empty without evaluation data.
  int64_t data_bytes = 0;  // The samples and the tokenizer.

  bool trains() const { return !training.empty(); }
  const BatchShapes& main_shapes() const { return trains() ? training : evaluation; }
};

enum class DeviceKind { cpu, cuda, rocm };

// An unset limit is no limit.
struct Machine {
  DeviceKind device = DeviceKind::cpu;
  bool fast_bf16 = false;
  int64_t threads = 1;  // Of each rank.
  int64_t ranks = 1;
  int64_t hosts = 1;
  int64_t ranks_per_host = 1;           // The most.
  std::optional<int64_t> rank_memory;   // Of its device.
  std::optional<int64_t> host_memory;   // Shared by the host's ranks.
  std::optional<int64_t> offload_disk;  // Likewise.
  bool offload_dir_is_memory = false;

  bool offloads_to_disk() const { return device == DeviceKind::cpu && !offload_dir_is_memory; }
  bool computes_in_bf16(const Config& config) const {
    return config.bf16 == Toggle::automatic ? fast_bf16 : config.bf16 == Toggle::on;
  }
};

struct Choices {
  int64_t micro_batch_size = 1;
  int64_t recomputed_blocks = 0;  // At most, of each pipeline stage.
  bool offload_optimizer = false;
  bool offload_activations = false;
  bool offload_params = false;
  Mesh mesh;

  bool offloads() const { return offload_optimizer || offload_activations || offload_params; }
  Offloading offloading() const { return {offload_params, offload_activations}; }
  // Of each data-parallel rank.
  int64_t micro_batches(int64_t rows) const { return divide_rounding_up(rows, micro_batch_size * mesh.data_ranks()); }
};

}  // namespace drover
