// The settings of the datasets, and of the order and batches in which they are read.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace drover::config {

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
  std::optional<std::string> field_images;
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

struct DataConfig {
  std::vector<DatasetConfig> datasets;
  std::vector<DatasetConfig> test_datasets;
  std::vector<DatasetConfig> pretraining_dataset;
  bool dataset_exact_deduplication = false;
  double val_set_size = 0;  // Below 1 a share of the samples, otherwise their number.
  std::optional<std::string> dataset_prepared_path;
  std::optional<std::string> chat_template_date;  // As base/dates.h writes it. Unset: now.
  bool train_on_inputs = false;
  int64_t sequence_len = 512;
  int64_t min_sample_len = 2;
  ExcessLength excess_length_strategy = ExcessLength::drop;

  // Order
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

  bool streams() const { return streaming || !pretraining_dataset.empty(); }
  const std::vector<DatasetConfig>& training_datasets() const {
    return pretraining_dataset.empty() ? datasets : pretraining_dataset;
  }
  bool has_evaluation_data() const { return val_set_size > 0 || !test_datasets.empty(); }
};

// Loading resolves the first three, so that a step is global_batch_size sequences in micro-batches of at most
// micro_batch_size.
struct BatchConfig {
  int64_t micro_batch_size = 1;
  int64_t gradient_accumulation_steps = 1;
  int64_t global_batch_size = 1;
  bool micro_batch_is_open = false;  // The plan may raise micro_batch_size.
  double num_epochs = 1;
  std::optional<int64_t> max_steps;
  std::optional<double> training_time;  // Seconds.

  void set_micro_batch_size(int64_t sequences) {
    micro_batch_size = sequences;
    gradient_accumulation_steps = (global_batch_size + sequences - 1) / sequences;
  }
};

}  // namespace drover::config
