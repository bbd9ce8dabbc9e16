// The settings of the optimizer and its learning-rate schedule.
#pragma once

#include <cstdint>
#include <optional>

namespace drover::config {

enum class OptimizerKind { adamw, sgd, muon, adamw_8bit };

enum class MuonScale { spectral, unit_rms, match_adamw };

enum class SchedulerKind { cosine, linear, constant, constant_with_warmup, warmup_stable_decay };

enum class DecayKind { cosine, linear, one_minus_sqrt };

struct SchedulerOptions {
  std::optional<int64_t> num_decay_steps;  // Always set for warmup_stable_decay.
  DecayKind decay_type = DecayKind::cosine;
};

struct OptimizerConfig {
  OptimizerKind optimizer = OptimizerKind::adamw;
  std::optional<double> learning_rate;  // Only training needs it.
  double learning_rate_end = 0;
  SchedulerKind lr_scheduler = SchedulerKind::cosine;
  SchedulerOptions lr_scheduler_kwargs;
  std::optional<int64_t> warmup_steps;
  std::optional<double> warmup_ratio;
  double weight_decay = 0;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  std::optional<double> muon_learning_rate;  // Unset: learning_rate.
  std::optional<double> embedding_lr;        // The same.
  std::optional<double> embedding_lr_scale;
  double muon_momentum = 0.95;
  MuonScale muon_scale = MuonScale::spectral;
  double max_grad_norm = 1;
  std::optional<int64_t> lisa_n_layers;  // Loading leaves both set, or neither.
  std::optional<int64_t> lisa_step_interval;
};

}  // namespace drover::config
