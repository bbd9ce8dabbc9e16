// For a profile.
#pragma once

#include "backend/ops/operations.h"

namespace drover::ops {

// The same operations, each in a span of its name. `usual_kernel` is recorded for those that name no other.
std::unique_ptr<Operations> traced(std::unique_ptr<Operations> operations, const char* usual_kernel);

}  // namespace drover::ops
