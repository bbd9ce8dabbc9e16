// Memory use as the operating system sees it.
#pragma once

#include <cstdint>

namespace drover::train {

// The most that this process has had resident.
int64_t peak_memory_bytes();

}  // namespace drover::train
