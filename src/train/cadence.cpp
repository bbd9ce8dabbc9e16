#include "train/cadence.h"

#include <algorithm>
#include <cmath>

namespace drover::train {

int64_t Cadence::periods(std::optional<double> every, std::optional<int64_t> per_epoch, int64_t step) const {
  if (every) return step / static_cast<int64_t>(*every < 1 ? std::ceil(*every * static_cast<double>(steps_)) : *every);
  const int64_t times = std::min(per_epoch.value_or(1), steps_per_epoch_);
  return step / steps_per_epoch_ * times + step % steps_per_epoch_ * times / steps_per_epoch_;
}

bool Cadence::evaluates_after(int64_t step) const {
  if (step == 0) return config_.eval_on_start;
  if (!config_.evaluate_in_training) return false;
  const auto evaluations = [&](int64_t last) { return periods(config_.eval_steps, config_.evals_per_epoch, last); };
  return step == steps_ || evaluations(step) > evaluations(step - 1);
}

bool Cadence::saves_after(int64_t step) const {
  if (step == 1 && config_.save_first_step) return true;
  return saves_periodically() && step > 0 && (step == steps_ || save_periods(step) > save_periods(step - 1));
}

int64_t Cadence::count_saves() const {
  if (!saves_periodically()) return config_.save_first_step ? 1 : 0;
  const bool adds_first = config_.save_first_step && steps_ > 1 && save_periods(1) == 0;
  return (adds_first ? 1 : 0) + save_periods(steps_ - 1) + 1;
}

}  // namespace drover::train
