#include "checkpoint/loading/stored_adapter.h"

#include <fmt/format.h>

#include <set>

#include "base/log.h"
#include "checkpoint/loading/adapter_config.h"
#include "checkpoint/loading/vocabulary.h"
#include "checkpoint/loading/weight_sources.h"

namespace drover::checkpoint {
namespace {

std::set<std::string> trained_names(const params::LoraSettings& lora, params::ParameterTable table) {
  params::apply_lora(lora, table);
  std::set<std::string> names;
  for (const params::Parameter& parameter : table.parameters()) {
    if (parameter.trainable) names.insert(parameter.name);
  }
  return names;
}

}  // namespace

params::LoraSettings continue_adapter(const config::Config& config, const fs::path& folder,
                                      const model::ModelSpec& model, const params::ParameterTable& table) {
  params::LoraSettings stored = read_adapter_config(folder).lora;
  params::save_scalar_head(table, stored);
  stored.dropout = config.lora_dropout.value_or(stored.dropout);
  const auto require = [&](const char* name, bool agrees) {
    if (agrees) return;
    throw InputError(config.place_of(name), fmt::format("`{}` differs from the adapter in {}", name, folder.string()),
                     "Remove the key, or make it agree with that adapter's adapter_config.json");
  };
  const bool adapts_tower = holds_tower(folder, model);
  stored.spares_tower = !adapts_tower;
  require("freeze_mm_modules", !adapts_tower || !config.freeze_mm_modules);
  require("lora_r", config.lora_r.value_or(stored.rank) == stored.rank);
  require("lora_alpha", config.lora_alpha.value_or(stored.alpha) == stored.alpha);
  require("peft_use_rslora", stored.rank_stabilised || !config.peft_use_rslora);
  require("peft_use_dora", stored.dora == config.peft_use_dora || !config.is_set("peft_use_dora"));
  // A run's recorded settings have this key whatever its adapter was, so it cannot be an error.
  if (stored.rank_stabilised && !config.peft_use_rslora && config.is_set("peft_use_rslora"))
    log_note(fmt::format("`peft_use_rslora: false` has no effect, since the adapter in {} has it", folder.string()));
  const auto agree = [](const auto& asked, const auto& held) {
    return asked.empty() || std::ranges::is_permutation(asked, held);
  };
  require("lora_rank_pattern", agree(config.lora_rank_pattern, stored.rank_pattern));
  require("lora_alpha_pattern", agree(config.lora_alpha_pattern, stored.alpha_pattern));
  require("peft_trainable_token_indices", agree(config.peft_trainable_token_indices, stored.trainable_tokens));
  require("peft", stored.loftq || !config.loftq);

  const params::LoraSettings asked = params::lora_settings_from(config, table);
  params::LoraSettings changed = stored;
  params::narrow_targets(config, table, changed);
  require("unfrozen_parameters", trained_names(changed, table) == trained_names(stored, table));
  if (config.lora_target_linear || config.lora_target_modules.pattern || !config.lora_target_modules.suffixes.empty()) {
    changed.targets = asked.targets;
    params::narrow_targets(config, table, changed);
    require(config.lora_target_linear ? "lora_target_linear" : "lora_target_modules",
            trained_names(changed, table) == trained_names(stored, table));
  }
  if (!config.lora_target_parameters.empty()) {
    changed.target_parameters = asked.target_parameters;
    require("lora_target_parameters", trained_names(changed, table) == trained_names(stored, table));
  }
  if (!config.lora_modules_to_save.empty()) {
    changed.modules_to_save = asked.modules_to_save;
    require("lora_modules_to_save", trained_names(changed, table) == trained_names(stored, table));
  }
  return stored;
}

bool holds_tower(const std::optional<fs::path>& adapter, const model::ModelSpec& model) {
  if (std::error_code absent;
      model.names.of_tower.empty() || !adapter || !fs::exists(*adapter / adapter_weights_file_name, absent))
    return false;
  return std::ranges::any_of(open_safetensors(*adapter / adapter_weights_file_name), [&](const auto& tensor) {
    return std::ranges::any_of(model.names.of_tower, [&](const std::string& module) {
      return tensor.first.starts_with(adapter_tensor_name(module));
    });
  });
}

int64_t token_rows_of(const std::optional<fs::path>& adapter, const model::ModelSpec& model) {
  if (std::error_code absent; !adapter || !fs::exists(*adapter / adapter_weights_file_name, absent)) return 0;
  return token_rows_in(open_safetensors(*adapter / adapter_weights_file_name), model);
}

}  // namespace drover::checkpoint
