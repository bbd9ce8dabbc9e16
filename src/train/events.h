// What a run tells its caller. Every rank calls each, and the run ends early if one returns true on any.
#pragma once

#include <functional>

#include "train/report/metrics.h"

namespace drover::train {

// Any may be unset, on all ranks alike.
struct TrainingEvents {
  std::function<bool(int64_t first_step, int64_t steps)> begin;
  std::function<bool(const StepMetrics&)> step;
  std::function<bool(int64_t step, const Evaluation&)> evaluation;
  std::function<bool(int64_t step, const fs::path& checkpoint)> save;
};

}  // namespace drover::train
