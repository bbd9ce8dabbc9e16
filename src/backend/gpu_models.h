// The GPUs that a plan can be made for by name. The numbers are their makers', without sparsity.
#pragma once

#include <array>
#include <string_view>

#include "backend/device/device_kind.h"

namespace drover::backend {

struct GpuModel {
  std::string_view name;
  std::string_view in_device_name;  // A part of the name that its driver gives.
  int64_t memory_gib;               // What a program can use.
  double tflops;                    // In bf16 or fp16, with fp32 sums.
  double fp32_tflops;               // With tf32, where it has that.
  double memory_gb_per_second;
  double link_gb_per_second;     // To the other GPUs of a host, one way.
  double network_gb_per_second;  // Each GPU's share of a usual host's network.
  bool has_bf16 = true;
  bool has_fp8 = true;
  DeviceKind kind = DeviceKind::cuda;
};

// Where one's part of a name is within another's, the longer comes first.
constexpr auto gpu_models = std::to_array<GpuModel>({
    {"h100-pcie", "H100 PCIe", 79, 756, 378, 2000, 25, 12},
    {"h100", "H100", 79, 989, 495, 3350, 450, 50},
    {"h200", "H200", 139, 989, 495, 4800, 450, 50},
    {"b200", "B200", 178, 2250, 1100, 8000, 900, 50},
    {"a100-40gb", "A100-SXM4-40GB", 39, 312, 156, 1555, 300, 25, true, false},
    {"a100-80gb", "A100", 79, 312, 156, 2039, 300, 25, true, false},
    {"l40s", "L40S", 44, 362, 183, 864, 12, 3},
    {"l4", "NVIDIA L4", 22, 121, 60, 300, 12, 3},
    {"t4", "Tesla T4", 14, 65, 8, 320, 6, 3, false, false},
    {"rtx3090", "RTX 3090", 23, 71, 36, 936, 12, 1, true, false},
    {"rtx4090", "RTX 4090", 23, 165, 83, 1008, 12, 1},
    {"rtx5090", "RTX 5090", 31, 209, 105, 1792, 25, 1},
    {"mi300x", "MI300X", 191, 1307, 653, 5300, 448, 50, true, false, DeviceKind::rocm},
});

}  // namespace drover::backend
