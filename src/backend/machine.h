// The hardware that a run is planned for: this machine, or one that the user describes.
#pragma once

#include <optional>

#include "backend/gpu_models.h"
#include "config/device_config.h"

namespace drover::backend {

enum class Precision { fp32, bf16, fp16 };  // Of matrices, and of the activations inside a block.

inline const char* name_of(Precision precision) {
  return std::array{"fp32", "bf16", "fp16"}[static_cast<size_t>(precision)];
}

// An unset limit is no limit.
struct Machine {
  DeviceKind device = DeviceKind::cpu;
  const GpuModel* gpu = nullptr;  // Null for a CPU, and for a GPU that is not listed.
  bool fast_bf16 = false;
  bool generates_bf16_code = false;  // For each shape of matmul.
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
  Precision precision(const config::DeviceConfig& config) const {
    if (config.fp16) return Precision::fp16;
    return (config.bf16 == config::Toggle::automatic ? fast_bf16 : config.bf16 == config::Toggle::on) ? Precision::bf16
                                                                                                      : Precision::fp32;
  }
  // The CPU's kernels have no fp16.
  bool fuses(const config::DeviceConfig& config) const {
    return config.fused_kernels && !(device == DeviceKind::cpu && config.fp16);
  }
};

}  // namespace drover::backend
