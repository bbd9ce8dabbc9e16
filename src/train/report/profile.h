// What a profiled step leaves.
#pragma once

#include "base/trace.h"

namespace drover::train {

// In the format of chrome://tracing and Perfetto.
std::string chrome_trace(const Trace& trace, int64_t rank);
// Time by operation and by wait, and time and memory by phase.
std::string profile_table(const Trace& trace, double seconds);

}  // namespace drover::train
