// For a profile.
#pragma once

#include "ops/operations.h"

namespace drover::ops {

// The same operations, each in a span of its name.
std::unique_ptr<Operations> traced(std::unique_ptr<Operations> operations);

}  // namespace drover::ops
