// The settings of LoRA.
#pragma once

#include <cstdint>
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

// With lora_model_dir, what is unset comes from the adapter there.
struct LoraConfig {
  AdapterKind adapter = AdapterKind::none;
  std::optional<int64_t> lora_r;
  std::optional<double> lora_alpha;
  std::optional<double> lora_dropout;
  LoraTargets lora_target_modules;
  bool lora_target_linear = false;
  std::vector<std::string> lora_target_parameters;
  bool peft_use_rslora = false;
  std::vector<std::string> lora_modules_to_save;
  std::optional<std::string> lora_model_dir;
  bool loftq = false;  // `peft.loftq_config.loftq_bits: 4`
};

}  // namespace drover::config
