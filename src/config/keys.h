// The table of keys. Parsing, checks, flags, the resolved settings, --help and the reference page all come from it.
#pragma once

#include "config/config.h"
#include "config/table.h"

namespace drover::config {

enum class EvalStrategy { no, steps, epoch };

// What one of `fsdp`, `fsdp_config` and `deepspeed` asks for.
struct Sharding {
  std::string key;
  std::optional<int64_t> stage;
  bool within_hosts = false;
  bool offloads_optimizer = false;
  bool offloads_params = false;
  bool recomputes = false;
  std::optional<bool> uses_bf16;
  bool uses_fp16 = false;
  std::string offload_dir;
};

// A Config being read, with the keys that only decide other fields.
struct Draft : Config {
  std::optional<int64_t> batch_size;
  std::optional<double> warmup_length;  // `warmup_steps`, which below 1 is a share.
  std::optional<double> cosine_min_lr_ratio;
  std::optional<double> rl_beta;
  std::optional<double> orpo_alpha;
  std::vector<std::string> reward_funcs;
  std::vector<double> reward_weights;
  std::vector<Sharding> sharding;
  bool checkpointing_offloads = false;
  std::optional<bool> use_wandb;
  std::optional<int64_t> num_labels;
  std::optional<int64_t> qat_group_size;
  bool use_ray = false;
  std::optional<int64_t> ray_num_workers;
  bool asks_for_qlora = false;
  EvalStrategy eval_strategy = EvalStrategy::steps;
};

// The rows are tied to the argument's fields. To apply a key that is refused, give it a field and a row here,
// and take its name out of unapplied_keys.cpp.
Table config_keys(Draft& draft);
Table dataset_keys(DatasetConfig& dataset);

Field dataset_list(std::vector<DatasetConfig>& datasets);
Table data_keys(Draft& draft);
Table order_keys(Draft& draft, const Condition& with_evaluation_data);
void resolve_data(Draft& draft, Findings& findings);

// The conditions of the keys inside `trl` are asked as it is read, so the keys that choose the objective must be read
// before it.
Table alignment_keys(Draft& draft);
// Runs once the batch and the adapter are resolved.
void resolve_alignment(Draft& draft, Findings& findings);

Table adapter_keys(Draft& draft);
void resolve_adapter(Config& config, Findings& findings);

Table distillation_keys(Draft& draft);
// Runs before resolve_alignment.
void resolve_distillation(Draft& draft, Findings& findings);

Table image_keys(Draft& draft);

Table technique_keys(Draft& draft);
// Runs once the adapter and the layout are resolved.
void resolve_techniques(Draft& draft, Findings& findings);

Table layout_keys(Draft& draft);
// Applies what `draft.sharding` asks for.
void resolve_layout(Draft& draft, Findings& findings);

// The parts of these tables that are noted or refused.
Table unapplied_config_keys(const Draft& draft, const Condition& with_evaluation_data);
Table unapplied_dataset_keys();
Table unapplied_trl_keys();

}  // namespace drover::config
