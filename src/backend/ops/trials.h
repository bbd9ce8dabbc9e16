// Small problems on which a device's operations are compared with the reference kernels on the CPU.
#pragma once

#include "backend/ops/operations.h"

namespace drover::ops {

enum class Trial {
  matmuls,
  grouped_matmuls,
  dropout,
  norms,
  rotary,
  activations,
  attention,
  cached_attention,
  cross_entropy,
  dequantising,
  adamw,
  adamw_8bit,
  sampling,
  fp8_casts,
};
constexpr size_t trial_count = 14;

// A brief trial takes a few milliseconds, and less than 200 KiB of the device.
enum class TrialSize { brief, thorough };

const char* name_of(Trial trial);
double tolerance_of(Trial trial, at::ScalarType type, bool multiplies_in_fp8 = false);
// The largest error of its results. `type` is that of the matrices.
double run_trial(Trial trial, TrialSize size, const Operations& operations, at::Device device, at::ScalarType type);

// As a share of the largest expected value.
double error_between(const at::Tensor& actual, const at::Tensor& expected);

}  // namespace drover::ops
