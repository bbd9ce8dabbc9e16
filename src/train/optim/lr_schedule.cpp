#include "train/optim/lr_schedule.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "base/log.h"

namespace drover::train {
namespace {

double required_rate(const config::Config& config) {
  if (config.learning_rate) return *config.learning_rate;
  throw InputError({config.file}, "`learning_rate` is not set",
                   "Add it: 2e-5 suits most full fine-tuning, and 2e-4 most LoRA");
}

int64_t warmup_steps_of(const config::OptimizerConfig& config, int64_t steps) {
  if (config.lr_scheduler == config::SchedulerKind::constant) return 0;
  const double share = config.warmup_ratio.value_or(0);
  return config.warmup_steps.value_or(static_cast<int64_t>(std::ceil(static_cast<double>(steps) * share)));
}

}  // namespace

LrSchedule::LrSchedule(const config::Config& config, int64_t steps)
    : peak_(required_rate(config)),
      end_(config.learning_rate_end),
      warmup_steps_(warmup_steps_of(config, steps)),
      steps_(steps),
      decay_start_(warmup_steps_),
      decay_(config.lr_scheduler == config::SchedulerKind::linear ? config::DecayKind::linear
                                                                  : config::DecayKind::cosine) {
  if (config.lr_scheduler == config::SchedulerKind::constant ||
      config.lr_scheduler == config::SchedulerKind::constant_with_warmup) {
    decay_start_ = steps;
  } else if (config.lr_scheduler == config::SchedulerKind::warmup_stable_decay) {
    decay_ = config.lr_scheduler_kwargs.decay_type;
    decay_start_ = steps - *config.lr_scheduler_kwargs.num_decay_steps;
    warmup_start_ = end_;
    if (decay_start_ < warmup_steps_) {
      throw InputError(config.place_of("lr_scheduler_kwargs"),
                       fmt::format("{} steps of warm-up and {} of decay do not fit in the run's {}", warmup_steps_,
                                   steps - decay_start_, steps),
                       "Lower `num_decay_steps`, or train for longer");
    }
  }
  if (warmup_steps_ >= steps) {
    log_warning(fmt::format("the warm-up takes {} steps and the run {}, so `learning_rate` is never reached",
                            warmup_steps_, steps));
  }
}

double LrSchedule::learning_rate(int64_t step) const {
  const int64_t index = step - 1;
  if (index < warmup_steps_) {
    return std::lerp(warmup_start_, peak_, static_cast<double>(index) / static_cast<double>(warmup_steps_));
  }
  if (index < decay_start_) return peak_;
  const double progress = static_cast<double>(index - decay_start_) / static_cast<double>(steps_ - decay_start_);
  double left = 1 - progress;
  if (decay_ == config::DecayKind::cosine) left = (1 + std::cos(std::numbers::pi * progress)) / 2;
  if (decay_ == config::DecayKind::one_minus_sqrt) left = 1 - std::sqrt(progress);
  return std::lerp(end_, peak_, left);
}

}  // namespace drover::train
