// The settings of what a run saves and reports.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drover::config {

enum class SaveStrategy { automatic, no, steps, epoch, best };

enum class SaveDtype { base, float32, float16, bfloat16 };

// The value of `resume_from_checkpoint` that stands for the newest one in `output_dir`.
constexpr std::string_view newest_checkpoint = "true";

struct OutputConfig {
  // Saving
  std::string output_dir = "./model-out";
  SaveDtype save_dtype = SaveDtype::base;
  // Loading leaves `steps` with save_steps set, and `epoch` with saves_per_epoch set.
  SaveStrategy save_strategy = SaveStrategy::automatic;
  std::optional<double> save_steps;  // As eval_steps.
  std::optional<int64_t> saves_per_epoch;
  bool save_first_step = false;
  std::optional<int64_t> save_total_limit;
  std::optional<std::string> resume_from_checkpoint;  // A folder, or newest_checkpoint.
  bool auto_resume_from_checkpoints = false;
  std::vector<std::string> mended_data_files;
  std::optional<std::string> hub_model_id;
  bool hub_private_repo = true;

  // Watching
  int64_t logging_steps = 1;
  bool evaluate_in_training = true;  // False for `eval_strategy: no`.
  std::optional<double> eval_steps;  // Below 1 a share of all steps, otherwise a whole number of steps.
  std::optional<int64_t> evals_per_epoch;
  bool eval_on_start = false;
  std::optional<int64_t> max_eval_tokens;
  bool do_causal_lm_eval = false;
  std::vector<std::string> eval_causal_lm_metrics;
  std::optional<double> target_eval_loss;
  std::optional<int64_t> early_stopping_patience;
  bool load_best_model_at_end = false;
  std::optional<std::string> metric_for_best_model;  // Loading leaves `eval_score/NAME`, or unsets it for the loss.
  std::optional<bool> greater_is_better;             // Loading sets it if and only if that is set.
  bool use_tensorboard = false;
  std::optional<std::string> wandb_project;
  std::optional<std::string> wandb_entity;
  std::optional<std::string> wandb_name;
  std::optional<std::string> wandb_run_id;
  std::optional<std::string> wandb_mode;
  std::optional<int64_t> profile_step;
};

}  // namespace drover::config
