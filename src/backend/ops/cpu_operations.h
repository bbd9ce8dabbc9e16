// The fused kernels for the CPU.
#pragma once

#include <memory>

#include "backend/ops/operations.h"

namespace drover::ops {

std::unique_ptr<Operations> make_cpu_operations();

}  // namespace drover::ops
