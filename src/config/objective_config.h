// The settings of what is optimised: the loss of SFT, or an alignment method.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <algorithm>
#include <map>
#include "config/data_config.h"
#include "config/device_config.h"

namespace drover::config {

enum class LossWeighting { token, turn };

enum class RlKind { none, dpo, ipo, simpo, orpo, kto, grpo, ppo };

// TRL's, in the order of `dpo_loss_type`'s options.
enum class DpoLoss {
  sigmoid,
  hinge,
  ipo,
  exo_pair,
  nca_pair,
  robust,
  bco_pair,
  sppo_hard,
  aot,
  aot_unpaired,
  apo_zero,
  apo_down,
  discopop,
  sft,
  sigmoid_norm,
  udpo
};

enum class Divergence { forward_kl, reverse_kl, jsd };

// An entry of `trl.rewards` or of `eval_metrics`.
struct RewardConfig {
  Place place;
  enum class Kind { regex, exact_match, last_number, model, command, function } kind = Kind::regex;
  std::string text;  // The pattern, the field, the model or `module.function`.
  std::vector<std::string> command;
  double weight = 1;
  std::optional<double> timeout = 60;  // Seconds for each completion, of a command or a function; always set.
  std::optional<std::string> name;
  bool uses_own_answer = false;       // It compares with the record's reply, and `text` names no field.
  std::optional<std::string> folder;  // Where a function's module is looked for, after the working folder.
};

enum class RewardScaling { group, batch, none };

enum class GrpoLoss { dapo, grpo, bnpo, dr_grpo };

enum class RatioLevel { token, sequence };

enum class KlEstimator { k1, k3 };

// The keys under `trl`. Loading sets the optional ones that the objective uses, unless their comment says otherwise.
struct TrlConfig {
  std::optional<double> beta;  // Of every `rl`, also where it was written as `rl_beta`.
  bool disable_dropout = true;

  // Rollouts
  std::vector<RewardConfig> rewards;
  std::optional<int64_t> num_generations;
  int64_t max_completion_length = 256;
  std::optional<double> temperature;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  std::optional<int64_t> rollout_batch_size;  // Unset: the plan chooses.
  Toggle merge_lora = Toggle::automatic;
  bool log_completions = false;
  int64_t num_completions_to_print = 4;
  double epsilon = 0.2;
  std::optional<double> epsilon_high;
  std::optional<int64_t> num_iterations;  // Also spelt `num_ppo_epochs`.

  // GRPO
  RewardScaling scale_rewards = RewardScaling::group;
  GrpoLoss loss_type = GrpoLoss::dapo;
  bool mask_truncated_completions = false;
  bool use_bias_correction_kl = true;
  RatioLevel importance_sampling_level = RatioLevel::token;
  std::vector<std::string> tools;                          // Each is `module.function`.
  std::map<std::string, std::string> environment_factory;  // By a record's `environment`, or one with an empty name.
  std::optional<int64_t> max_tool_calling_iterations;      // Unset: no limit.
  std::optional<double> tool_timeout = 60;                 // Seconds; always set.
  std::optional<std::string> tool_folder;                  // As RewardConfig::folder.

  bool uses_tools() const { return !tools.empty() || !environment_factory.empty(); }
  // The completions that start from the same tokens. An environment may give each its own prompt.
  int64_t completions_with_same_prompt() const { return environment_factory.empty() ? num_generations.value() : 1; }

  // PPO
  int64_t num_mini_batches = 1;
  double cliprange_value = 0.2;
  double vf_coef = 0.1;
  double gamma = 1;
  double lam = 0.95;
  bool whiten_rewards = false;
  KlEstimator kl_estimator = KlEstimator::k1;
  double missing_eos_penalty = 0;
  std::optional<std::string> value_model;     // Unset: the first reward model, or else the policy.
  std::optional<double> value_learning_rate;  // Unset: learning_rate.
  std::vector<DatasetConfig> ptx_datasets;
  double ptx_coef = 0;
  std::optional<int64_t> ptx_batch_size;  // Unset: a minibatch's rows.
};

// What a run's records are.
enum class DataKind { texts, pairs, labelled, prompts };

struct ObjectiveConfig {
  double label_smoothing_factor = 0;
  double z_loss = 0;
  LossWeighting loss_weighting = LossWeighting::token;
  std::optional<double> loss_watchdog_threshold;
  int64_t loss_watchdog_patience = 3;
  bool use_eaft = false;
  double eaft_alpha = 1;
  int64_t eaft_k = 20;
  double neftune_noise_alpha = 0;

  // Distillation
  std::optional<std::string> teacher_model;
  bool teacher_load_in_4bit = false;
  bool teacher_load_in_8bit = false;
  Divergence kd_loss = Divergence::forward_kl;
  double kd_alpha = 1;
  double kd_ce_alpha = 0;
  double kd_temperature = 1;
  double kd_on_policy = 0;

  // Alignment
  RlKind rl = RlKind::none;
  double kto_desirable_weight = 1;
  double kto_undesirable_weight = 1;
  double simpo_gamma = 0.5;
  double cpo_alpha = 1;
  double dpo_label_smoothing = 0;
  // With `rl: dpo` or `ipo`, loading leaves at least one loss, and a weight for each.
  std::vector<DpoLoss> dpo_loss_type;
  std::vector<double> dpo_loss_weights;
  double rpo_alpha = 0;
  bool reward_model = false;
  bool process_reward_model = false;
  double center_rewards_coefficient = 0;
  TrlConfig trl;

  // Scores of generated answers
  std::vector<RewardConfig> eval_metrics;
  int64_t eval_generate_samples = 64;
  std::optional<int64_t> eval_max_new_tokens;  // Loading sets it if there are `eval_metrics`.

  bool scores_text() const { return reward_model || process_reward_model; }
  bool has_dpo_loss(DpoLoss loss) const { return std::ranges::count(dpo_loss_type, loss) > 0; }
  bool has_rewards() const { return rl == RlKind::grpo || rl == RlKind::ppo; }
  bool has_rollouts() const { return has_rewards() || (teacher_model && kd_on_policy > 0); }
  bool writes_completions() const { return has_rollouts() || !eval_metrics.empty(); }
  DataKind data_kind() const {
    if (has_rewards() || (teacher_model && kd_on_policy == 1)) return DataKind::prompts;
    if (rl == RlKind::kto) return DataKind::labelled;
    return rl != RlKind::none || reward_model ? DataKind::pairs : DataKind::texts;
  }
  int64_t minibatches_per_step() const { return rl == RlKind::ppo ? trl.num_mini_batches : 1; }
  // Whether prompt tokens may be targets, whatever their labels.
  bool trains_on_prompts() const { return rl == RlKind::orpo; }
  // Whether neighbouring documents have the same prompt, and would get the same numbers for it.
  bool shares_prompts() const {
    return has_rollouts() ? trl.num_generations > 1 : data_kind() == DataKind::pairs && trl.disable_dropout;
  }
};

}  // namespace drover::config
