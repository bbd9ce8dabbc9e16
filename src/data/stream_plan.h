// The memory and disk that a stream will take, for text of about four bytes a token.
#pragma once

#include "config/config.h"

namespace drover::data {

struct StreamPlan {
  int64_t kept_bytes = 0;  // Between steps, and so in a checkpoint.
  int64_t peak_bytes = 0;  // With what it takes to make a buffer.
};

// Each dataset counts as a full buffer, unless it is local and holds less. Only such small ones are read for it.
StreamPlan plan_stream(const config::Config& config);

}  // namespace drover::data
