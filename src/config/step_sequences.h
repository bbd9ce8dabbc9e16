// How many sequences a step has where that follows from the number of ranks.
#pragma once

#include <algorithm>

#include "config/config.h"

namespace drover::config {

constexpr int64_t most_step_sequences = int64_t{1} << 40;

// `global_batch_size` times the ranks that the written tensor, context and pipeline sizes leave, unless that is too
// many.
inline std::optional<int64_t> step_sequences_on(int64_t ranks, const Config& config) {
  for (const auto& size : {config.tensor_parallel_size, config.context_parallel_size, config.pipeline_parallel_size})
    ranks = std::max<int64_t>(1, ranks / size.value_or(1));
  if (config.global_batch_size > most_step_sequences / ranks) return std::nullopt;
  return config.global_batch_size * ranks;
}

}  // namespace drover::config
