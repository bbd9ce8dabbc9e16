// What a plan is made from: the work, the machine, and the choices that change speed and memory but not the rows of a
// step.
#pragma once

#include <array>
#include <optional>

#include "config/config.h"
#include "plan/batch_shapes.h"
#include "plan/transfers.h"

namespace drover {

// A step has several updates only in PPO.
inline int64_t rows_per_update(const Config& config) {
  return divide_rounding_up(config.global_batch_size, config.rl == RlKind::ppo ? config.trl.num_mini_batches : 1);
}

// Whether neighbouring documents have the same prompt, and would get the same numbers for it.
inline bool repeats_prompts(const Config& config) {
  if (config.has_rollouts()) return config.trl.num_generations > 1;
  return config.data_kind() == DataKind::pairs && config.trl.disable_dropout;
}

struct PlannedModel {
  std::string name;
  ModelDescription model;
  ParameterTable table;
  RuleMatches rules;
  bool is_trained = false;
  std::optional<size_t> lender;  // Of its borrowed parameters: 0 is the main model, and the companions follow.
  BatchShapes shapes;            // Set if it reads other tokens than the main model.
};

struct Workload {
  Config config;
  ModelDescription model;
  ParameterTable table;
  RuleMatches rules;
  BatchShapes training;    // Empty for a run that only evaluates.
  BatchShapes evaluation;  // Empty without evaluation data.
  int64_t data_bytes = 0;  // The samples and the tokenizer.
  // Further models. They have the main one's layout and micro-batches, and no two work at the same time.
  std::vector<PlannedModel> companions;
  int64_t longest_prompt = 0;  // With rollouts.

  bool trains() const { return !training.empty(); }
  const BatchShapes& main_shapes() const { return trains() ? training : evaluation; }
};

enum class DeviceKind { cpu, cuda, rocm };
enum class Precision { fp32, bf16, fp16 };  // Of matrices, and of the activations inside a block.

inline const char* name_of(DeviceKind device) { return std::array{"cpu", "cuda", "rocm"}[static_cast<size_t>(device)]; }
inline const char* name_of(Precision precision) {
  return std::array{"fp32", "bf16", "fp16"}[static_cast<size_t>(precision)];
}

// An unset limit is no limit.
struct Machine {
  DeviceKind device = DeviceKind::cpu;
  bool fast_bf16 = false;
  bool generates_bf16_code = false;  // For each shape of product.
  bool loads_gpu_libraries = false;
  int64_t threads = 1;  // Of each rank.
  int64_t ranks = 1;
  int64_t hosts = 1;
  int64_t ranks_per_host = 1;           // The most.
  std::optional<int64_t> rank_memory;   // Of its device.
  std::optional<int64_t> host_memory;   // Shared by the host's ranks.
  std::optional<int64_t> offload_disk;  // Likewise.
  bool offload_dir_is_memory = false;

  bool offloads_to_disk() const { return device == DeviceKind::cpu && !offload_dir_is_memory; }
  Precision precision(const Config& config) const {
    if (config.fp16) return Precision::fp16;
    return (config.bf16 == Toggle::automatic ? fast_bf16 : config.bf16 == Toggle::on) ? Precision::bf16
                                                                                      : Precision::fp32;
  }
  // The CPU's kernels have no fp16.
  bool fuses(const Config& config) const { return config.fused_kernels && !(device == DeviceKind::cpu && config.fp16); }
};

struct Choices {
  int64_t micro_batch_size = 1;
  int64_t recomputed_blocks = 0;  // At most, of each pipeline stage.
  bool offload_optimizer = false;
  bool offload_activations = false;
  bool offload_params = false;
  Mesh mesh;
  int64_t rollout_batch_size = 1;  // The completions that a rank generates at once.

  bool offloads() const { return offload_optimizer || offload_activations || offload_params; }
  bool fetches_weights() const { return offload_params || mesh.shards_weights(); }
  Offloading offloading() const { return {offload_params, offload_activations}; }
  // Of each data-parallel rank.
  int64_t micro_batches(int64_t rows) const { return divide_rounding_up(rows, micro_batch_size * mesh.data_ranks()); }
};

}  // namespace drover
