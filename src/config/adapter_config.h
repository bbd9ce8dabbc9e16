// The settings of LoRA.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace drover::config {

enum class AdapterKind { none, lora };

// `lora_target_modules` as PEFT reads it: a list matches dotted suffixes, a string is a regular expression.
struct LoraTargets {
  std::vector<std::string> suffixes;
  std::optional<std::string> pattern;
};

// Regular expressions for the ends of modules' names, as in PEFT. The first that matches gives the value.
template <typename Number>
using ByPattern = std::vector<std::pair<std::string, Number>>;

// Token ids by the end of a module's name. The empty name stands for the token embedding.
using TokensByModule = std::map<std::string, std::vector<int64_t>>;

// With lora_model_dir, what is unset comes from the adapter there.
struct LoraConfig {
  AdapterKind adapter = AdapterKind::none;
  std::optional<int64_t> lora_r;
  std::optional<double> lora_alpha;
  std::optional<double> lora_dropout;
  LoraTargets lora_target_modules;
  bool lora_target_linear = false;
  std::vector<std::string> lora_target_parameters;
  ByPattern<int64_t> lora_rank_pattern;
  ByPattern<double> lora_alpha_pattern;
  bool peft_use_rslora = false;
  bool peft_use_dora = false;
  TokensByModule peft_trainable_token_indices;
  std::optional<double> loraplus_lr_ratio;
  double loraplus_lr_embedding = 1e-6;
  std::vector<std::string> lora_modules_to_save;
  std::optional<std::string> lora_model_dir;
  bool loftq = false;  // `peft.loftq_config.loftq_bits: 4`
};

}  // namespace drover::config
