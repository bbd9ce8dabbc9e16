// Rewrites of the parameter table that decide what is trained: LoRA, and freezing by name.
#pragma once

#include "base/error.h"
#include "config/config.h"
#include "params/parameter_table.h"

namespace drover::params {

// For an adapter that PEFT can load and Drover cannot.
constexpr const char* merge_with_peft_remedy =
    "Merge this adapter into its base with PEFT, and use the result as `base_model`";

struct LoraSettings {
  int64_t rank = 8;
  double alpha = 8;
  double dropout = 0;
  bool rank_stabilised = false;  // Scales by alpha / sqrt(rank).
  bool loftq = false;
  bool dora = false;
  config::ByPattern<int64_t> rank_pattern;
  config::ByPattern<double> alpha_pattern;
  config::TokensByModule trainable_tokens;
  config::LoraTargets targets;
  std::vector<std::string> target_parameters;  // With any, experts take no LoRA as modules.
  std::vector<std::string> modules_to_save;
  // Whether a tied embedding and head stay one tensor when saved. Otherwise, as in PEFT, saving one unties them.
  // So does LoRA on one, since the merged matrices would differ.
  bool keep_tied = false;
  // Whether a name that matches nothing is passed over. PEFT does that, so its adapters hold such names.
  bool allow_unmatched = false;
  bool spares_tower = false;  // Names then match nothing in a vision tower.
  Place targets_place;
  Place target_parameters_place;
  Place modules_to_save_place;
  Place dora_place, rank_pattern_place, alpha_pattern_place, trainable_tokens_place;
};

// Freezes the model, then adds trainable LoRA matrices and unfreezes `modules_to_save`. Matches names as PEFT does.
void apply_lora(const LoraSettings& settings, ParameterTable& table);

// An adapter trains a scalar head whole, as PEFT's do. It takes the place of a language model's head in the list.
void save_scalar_head(const ParameterTable& table, LoraSettings& settings);

// The settings of a new adapter for the model in `table`.
LoraSettings lora_settings_from(const config::Config& config, const ParameterTable& table);

// Keeps the targets that `unfrozen_parameters` matches, if it is set. Returns the patterns that match none of them.
std::vector<std::string> narrow_targets(const config::Config& config, const ParameterTable& table,
                                        LoraSettings& settings);

// As `load_in_4bit` or `load_in_8bit` ask. Without an adapter, the model is taken to be frozen as a whole.
void quantise_frozen_linears(const config::DeviceConfig& config, bool has_adapter, ParameterTable& table);

// The same choice in `table`, which has it applied, by names that match nothing in a vision model beside it.
LoraSettings with_whole_names(LoraSettings settings, const ParameterTable& table);

void freeze_tower(ParameterTable& table);

// Freezes all but the parameters whose name starts with a match of one of Axolotl's `unfrozen_parameters` patterns.
void freeze_all_but(const std::vector<std::string>& patterns, const Place& place, ParameterTable& table);

}  // namespace drover::params
