// The order in which a pipeline rank works through its stages and micro-batches.
#pragma once

#include <cstdint>
#include <vector>

namespace drover::engine {

struct PipelineShape {
  int64_t ranks = 1;
  int64_t stages = 1;  // Stage s is on rank s modulo `ranks`.
  int64_t micro_batches = 1;
  int64_t first_with_backward = 0;  // Stages before it have no backward pass.
};

struct PipelineEvent {
  enum class Kind { receive, compute, send };

  Kind kind = Kind::compute;
  bool is_backward = false;
  int64_t stage = 0;  // This rank's.
  int64_t micro_batch = 0;
};

// With one stage for each rank it is 1F1B, and with more it is the interleaved schedule of Narayanan et al., 2021.
std::vector<PipelineEvent> pipeline_order(const PipelineShape& shape, int64_t rank);

}  // namespace drover::engine
