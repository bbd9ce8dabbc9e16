// The settings of a run, checked and with defaults filled in. A field has the name of its key; the key table
// (config/keys.cpp) holds each one's type, limits and meaning.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace drover {

// A free-form mapping, as the text of a JSON object.
struct JsonText {
  std::string text = "{}";
};

enum class Toggle { automatic, on, off };
enum class DatasetType {
  automatic,
  chat_template,
  alpaca,
  completion,
  input_output,
  pretrain,
  tokens,
  stepwise_supervised,
  custom,
  named_preferences,  // One of Axolotl's, such as `chatml.intel`.
};
enum class DatasetFileType { automatic, json, text, csv, tsv, parquet, arrow };
enum class ExcessLength { drop, truncate, raise };
enum class TrainOnEos { turn, last, all, none };
enum class LossWeighting { token, turn };
enum class OptimizerKind { adamw, sgd, muon, adamw_8bit };
enum class MuonScale { spectral, unit_rms, match_adamw };
enum class SchedulerKind { cosine, linear, constant, constant_with_warmup, warmup_stable_decay };
enum class DecayKind { cosine, linear, one_minus_sqrt };
enum class AdapterKind { none, lora };
enum class DeviceChoice { automatic, cpu, cuda, rocm };
enum class SaveStrategy { automatic, no, steps, epoch, best };
enum class SaveDtype { base, float32, float16, bfloat16 };

// A dataset's `type` written as a mapping: Axolotl's custom prompt.
struct CustomPrompt {
  std::string system_prompt;
  std::string system_format = "{system}";
  std::string field_system = "system";
  std::string field_instruction = "instruction";
  std::string field_input = "input";
  std::string field_output = "output";
  std::optional<std::string> format;
  std::optional<std::string> no_input_format;
  // For preferences and prompts.
  std::optional<std::string> field_prompt, field_chosen, field_rejected, field_completion, field_label;
  std::optional<std::string> prompt_format, chosen_format, rejected_format, completion_format;
};

struct DatasetConfig {
  Place place;  // Where the entry starts in the config.
  std::string path;
  DatasetType type = DatasetType::automatic;
  CustomPrompt custom;
  std::string type_name;  // With named_preferences.
  std::optional<std::string> name;
  std::optional<std::string> split;  // As config/split.h reads it.
  std::optional<std::string> revision;
  std::optional<std::string> data_dir;
  std::vector<std::string> data_files;
  DatasetFileType ds_type = DatasetFileType::automatic;
  int64_t skip = 0;
  std::optional<int64_t> max_samples;
  double weight = 1;
  std::string field = "text";  // Also spelt `text_column`.
  bool append_eos = true;
  std::optional<std::string> field_messages;  // Unset: `messages`, or else `conversations`.
  std::string field_tools = "tools";
  std::optional<std::string> field_prompt, field_chosen, field_rejected, field_completion, field_label;
  std::map<std::string, std::string> message_property_mappings;  // Our name (role, content) to the data's.
  std::map<std::string, std::vector<std::string>> roles;         // Our role to the data's names for it.
  std::vector<std::string> roles_to_train = {"assistant"};
  TrainOnEos train_on_eos = TrainOnEos::turn;
  std::string message_field_training = "training";
  std::string field_thinking = "reasoning_content";
  std::string template_thinking_key = "reasoning_content";
  bool split_thinking = false;
  bool drop_system_message = false;
  std::vector<std::string> ignore_fields;
  std::optional<std::string> chat_template;  // Loading moves it to the top level.
  std::string step_separator = "\n";
  std::optional<int64_t> max_completion_length;
  bool train_on_last_step_only = false;

  bool is_for_evaluation = false;  // It is listed under `test_datasets`.
};

struct SpecialTokens {
  std::map<std::string, std::string> named;  // "eos_token" to "<|im_end|>".
  std::vector<std::string> additional;       // `additional_special_tokens`.
};

struct SchedulerOptions {
  std::optional<int64_t> num_decay_steps;  // Always set for warmup_stable_decay.
  DecayKind decay_type = DecayKind::cosine;
};

// `lora_target_modules` as PEFT reads it: a list matches dotted suffixes, a string is a regular expression.
struct LoraTargets {
  std::vector<std::string> suffixes;
  std::optional<std::string> pattern;
};

struct PartitionRule {
  Place place;
  std::string match;
  enum class Placement { shard, replicate } placement = Placement::shard;
};

// What quantisation-aware training rounds to.
enum class QatFormat { none, int4, int8, nvfp4, mxfp4 };

// The keys under `qat`.
struct QatConfig {
  QatFormat weight_dtype = QatFormat::none;
  QatFormat activation_dtype = QatFormat::none;
  int64_t group_size = 32;
  int64_t fake_quant_after_n_steps = 0;

  bool is_on() const { return weight_dtype != QatFormat::none; }
  // The neighbours in a row that share a scale. For int8 it is 0: they all do.
  int64_t group_of(QatFormat format) const {
    return format == QatFormat::int4    ? group_size
           : format == QatFormat::nvfp4 ? 16
           : format == QatFormat::mxfp4 ? 32
                                        : 0;
  }
};

enum class RlKind { none, dpo, ipo, simpo, orpo, kto, grpo, ppo };

// An entry of `trl.rewards`.
struct RewardConfig {
  Place place;
  enum class Kind { regex, exact_match, last_number, model, command } kind = Kind::regex;
  std::string text;  // The pattern, the field or the model.
  std::vector<std::string> command;
  double weight = 1;
  std::optional<double> timeout = 60;  // Seconds for one answer of a command; always set.
};

enum class RewardScaling { group, batch, none };
enum class GrpoLoss { dapo, grpo, bnpo, dr_grpo };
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
  std::optional<int64_t> rollout_batch_size;  // Unset: the plan chooses.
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

// The value of `resume_from_checkpoint` that stands for the newest one in `output_dir`.
constexpr std::string_view newest_checkpoint = "true";

struct Config {
  // Model
  std::string base_model;
  std::string revision_of_model = "main";
  std::optional<std::string> tokenizer_config;
  JsonText overrides_of_model_config;
  bool reinit_weights = false;
  SpecialTokens special_tokens;
  std::vector<std::string> tokens;
  std::vector<std::string> unfrozen_parameters;
  bool resize_token_embeddings_to_32x = false;

  // Data
  std::vector<DatasetConfig> datasets;
  std::vector<DatasetConfig> test_datasets;
  std::vector<DatasetConfig> pretraining_dataset;
  bool dataset_exact_deduplication = false;
  double val_set_size = 0;  // Below 1 a share of the samples, otherwise their number.
  std::optional<std::string> dataset_prepared_path;
  std::optional<std::string> chat_template;        // A name from config/template_names.h. Unset: the next key decides.
  std::optional<std::string> chat_template_jinja;  // The template's text, or the path of a file with it.
  JsonText chat_template_kwargs;
  std::optional<std::string> chat_template_date;  // As base/dates.h writes it. Unset: now.
  std::vector<std::string> eot_tokens;
  bool train_on_inputs = false;
  int64_t sequence_len = 512;
  int64_t min_sample_len = 2;
  ExcessLength excess_length_strategy = ExcessLength::drop;

  // Order
  uint64_t seed = 42;
  bool dataloader_drop_last = false;
  bool sample_packing = false;
  std::optional<bool> eval_sample_packing;  // Unset: as sample_packing.
  bool sample_packing_sequentially = false;
  bool curriculum_sampling = false;
  bool shuffle_merged_datasets = true;
  bool group_by_length = false;
  bool streaming = false;
  int64_t streaming_multipack_buffer_size = 10'000;
  bool pretraining_sample_concatenation = false;
  bool pretrain_multipack_attn = true;
  bool use_pose = false;
  int64_t pose_max_context_len = 32'768;
  int64_t pose_num_chunks = 2;
  std::vector<int64_t> pose_split_on_token_ids;

  // Batch. Loading resolves the first three, so that a step is global_batch_size rows in micro-batches of at most
  // micro_batch_size.
  int64_t micro_batch_size = 1;
  int64_t gradient_accumulation_steps = 1;
  int64_t global_batch_size = 1;
  bool micro_batch_is_open = false;  // The plan may raise micro_batch_size.
  double num_epochs = 1;
  std::optional<int64_t> max_steps;
  std::optional<double> training_time;  // Seconds.

  // Optimizer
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
  double muon_momentum = 0.95;
  MuonScale muon_scale = MuonScale::spectral;
  double max_grad_norm = 1;

  // Loss
  double label_smoothing_factor = 0;
  double z_loss = 0;
  std::optional<double> router_aux_loss_coef;
  std::optional<double> expert_capacity_factor;
  LossWeighting loss_weighting = LossWeighting::token;
  std::optional<double> loss_watchdog_threshold;
  int64_t loss_watchdog_patience = 3;

  // Techniques
  QatConfig qat;
  std::optional<int64_t> lisa_n_layers;  // Loading leaves both set, or neither.
  std::optional<int64_t> lisa_step_interval;
  bool use_eaft = false;
  double eaft_alpha = 1;
  int64_t eaft_k = 20;
  bool loftq = false;  // `peft.loftq_config.loftq_bits: 4`

  // Alignment
  RlKind rl = RlKind::none;
  double kto_desirable_weight = 1;
  double kto_undesirable_weight = 1;
  double simpo_gamma = 0.5;
  double cpo_alpha = 1;
  double dpo_label_smoothing = 0;
  bool reward_model = false;
  bool process_reward_model = false;
  double center_rewards_coefficient = 0;
  TrlConfig trl;

  // Adapter. With lora_model_dir, what is unset comes from the adapter there.
  AdapterKind adapter = AdapterKind::none;
  std::optional<int64_t> lora_r;
  std::optional<double> lora_alpha;
  std::optional<double> lora_dropout;
  LoraTargets lora_target_modules;
  bool lora_target_linear = false;
  std::vector<std::string> lora_modules_to_save;
  std::optional<std::string> lora_model_dir;
  bool load_in_4bit = false;  // `adapter: qlora` is `lora` with this.
  bool load_in_8bit = false;

  // Precision
  DeviceChoice device = DeviceChoice::automatic;
  Toggle bf16 = Toggle::automatic;  // Loading leaves it off with fp16.
  bool fp16 = false;
  bool fp8 = false;
  Toggle tf32 = Toggle::off;
  std::optional<int64_t> threads;
  bool fused_kernels = true;

  // Memory
  std::optional<int64_t> memory_limit;  // Bytes.
  Toggle gradient_checkpointing = Toggle::automatic;
  Toggle activation_offloading = Toggle::automatic;
  Toggle offload_optimizer = Toggle::automatic;
  Toggle offload_params = Toggle::automatic;
  std::optional<std::string> offload_dir;

  // Layout. `fsdp_config` and `deepspeed` are resolved into these and the memory keys.
  std::optional<int64_t> dp_replicate_size;
  std::optional<int64_t> dp_shard_size;
  std::optional<int64_t> tensor_parallel_size;
  std::optional<int64_t> context_parallel_size;
  std::optional<int64_t> pipeline_parallel_size;
  std::optional<int64_t> expert_parallel_size;
  std::optional<int64_t> zero_stage;
  bool shard_within_hosts = false;
  std::vector<PartitionRule> partition_rules;
  std::optional<double> ddp_timeout = 1800;  // Seconds; always set.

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
  bool use_tensorboard = false;
  std::optional<std::string> wandb_project;
  std::optional<std::string> wandb_entity;
  std::optional<std::string> wandb_name;
  std::optional<std::string> wandb_run_id;
  std::optional<std::string> wandb_mode;
  std::optional<int64_t> profile_step;

  std::string file;                                  // The config file.
  std::map<std::string, Place, std::less<>> places;  // The top-level keys that the user set, by line or by flag.

  bool is_set(std::string_view key) const { return places.contains(key); }
  bool streams() const { return streaming || !pretraining_dataset.empty(); }
  const std::vector<DatasetConfig>& training_datasets() const {
    return pretraining_dataset.empty() ? datasets : pretraining_dataset;
  }
  bool has_evaluation_data() const { return val_set_size > 0 || !test_datasets.empty(); }
  bool scores_text() const { return reward_model || process_reward_model; }
  bool has_rollouts() const { return rl == RlKind::grpo || rl == RlKind::ppo; }
  DataKind data_kind() const {
    if (has_rollouts()) return DataKind::prompts;
    if (rl == RlKind::kto) return DataKind::labelled;
    return rl != RlKind::none || reward_model ? DataKind::pairs : DataKind::texts;
  }
  void set_micro_batch_size(int64_t rows) {
    micro_batch_size = rows;
    gradient_accumulation_steps = (global_batch_size + rows - 1) / rows;
  }
  // Where `key` was set; the file as a whole if it was not.
  Place place_of(std::string_view key) const {
    const auto found = places.find(key);
    return found == places.end() ? Place{file} : found->second;
  }
};

}  // namespace drover
