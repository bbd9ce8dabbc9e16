// The one place that chooses the device, the precision and the kernels of the operations.
#pragma once

#include <memory>
#include <string>

#include "backend/machine.h"
#include "backend/ops/operations.h"
#include "config/config.h"

namespace drover::backend {

struct Backend {
  at::Device device = at::kCPU;
  at::ScalarType compute_type = at::kFloat;
  std::unique_ptr<ops::Operations> operations;
  std::string summary;                 // What was chosen, for the log.
  bool updates_whole_buffers = false;  // Its optimizer kernels need no workspace, and each call costs a launch.
};

inline at::ScalarType compute_type_of(Precision precision) {
  return std::array{at::kFloat, at::kBFloat16, at::kHalf}[static_cast<size_t>(precision)];
}

// Whether each of our GPU kernels is compared with its reference at its first use, and replaced by it if they differ.
enum class SelfChecks { on, off };

// Also sets the process's threads and allocator.
Backend start_backend(const config::Config& config, SelfChecks self_checks = SelfChecks::on);

// False if `device` names a kind of GPU that this build or this machine lacks.
bool has_device(const config::DeviceConfig& config);
// The device, precision and threads that start_backend would choose here, with no limits. It takes the GPU in use.
// Throws InputError if the device, or a number format that the config asks for, is missing.
Machine local_machine(const config::Config& config);
Machine local_cpu(const config::DeviceConfig& config);

// Unless the user set a number, leaves this process its part of the cores that it shares with `ranks` - 1 others.
void share_cores(int64_t ranks);

// For the work around a model, such as tokenizing, which starts before any backend.
void apply_thread_count(const config::DeviceConfig& config);

}  // namespace drover::backend
