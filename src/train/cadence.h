// The steps after which a run evaluates, and those after which it saves.
#pragma once

#include "config/output_config.h"

namespace drover::train {

// Whether the checkpoint with the best evaluation stays, whatever `save_total_limit` says.
inline bool keeps_best_checkpoint(const config::OutputConfig& config) {
  return config.load_best_model_at_end || config.save_strategy == config::SaveStrategy::best;
}

class Cadence {
 public:
  // Keeps a reference to `config`.
  Cadence(const config::OutputConfig& config, int64_t steps, int64_t steps_per_epoch)
      : config_(config), steps_(steps), steps_per_epoch_(steps_per_epoch) {}

  // Step 0 is before training. Unless told otherwise, a run evaluates after each epoch, and always after its last step.
  bool evaluates_after(int64_t step) const;
  // A run that saves by steps or epochs also saves after its last step, as transformers does.
  bool saves_after(int64_t step) const;
  bool saves_periodically() const { return config_.save_steps || config_.saves_per_epoch; }
  int64_t count_saves() const;

 private:
  // How many periods have ended with `step`.
  int64_t periods(std::optional<double> every, std::optional<int64_t> per_epoch, int64_t step) const;
  int64_t save_periods(int64_t step) const { return periods(config_.save_steps, config_.saves_per_epoch, step); }

  const config::OutputConfig& config_;
  int64_t steps_;
  int64_t steps_per_epoch_;
};

}  // namespace drover::train
