// The one place that chooses the device, the precision and the forms of the operations.
#pragma once

#include <memory>
#include <string>

#include "config/config.h"
#include "ops/operations.h"

namespace drover::ops {

struct Backend {
  at::Device device = at::kCPU;
  at::ScalarType compute_type = at::kFloat;
  std::unique_ptr<Operations> operations;
  std::string summary;  // What was chosen, for the log.
};

// Also sets the process's threads and allocator.
Backend start_backend(const Config& config);

// For the work around a model, such as tokenizing, which starts before any backend.
void apply_thread_count(const Config& config);

}  // namespace drover::ops
