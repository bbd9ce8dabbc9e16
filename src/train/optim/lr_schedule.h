// The learning rate of each step, equal to transformers' schedules.
#pragma once

#include <cstdint>

#include "config/config.h"

namespace drover::train {

class LrSchedule {
 public:
  // Throws InputError if the config has no learning rate, or phases that do not fit in `steps`.
  LrSchedule(const config::Config& config, int64_t steps);

  // `step` counts from 1.
  double learning_rate(int64_t step) const;

 private:
  double peak_;
  double end_;
  int64_t warmup_steps_;
  double warmup_start_ = 0;
  int64_t steps_;
  int64_t decay_start_;  // The index at which the fall begins.
  config::DecayKind decay_;
};

}  // namespace drover::train
