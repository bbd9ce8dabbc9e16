#include "checkpoint/loading/adapter_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "base/log.h"
#include "checkpoint/loading/weight_sources.h"
#include "config/table.h"
#include "model/families/settings.h"

namespace drover::checkpoint {
namespace {

constexpr const char* file_name = "adapter_config.json";

void refuse_other_methods(model::Settings& settings) {
  constexpr std::string_view remedy = params::merge_with_peft_remedy;
  if (settings.text("peft_type", "LORA") != "LORA") throw settings.error("peft_type", "is not LORA", remedy);
  if (settings.text("bias", "none") != "none") throw settings.error("bias", "is not `none`", remedy);
  static const std::vector<std::string> refused = config::split("layer_replication lora_bias alora_invocation_tokens");
  static const std::vector<std::string> known = config::split(
      "peft_type peft_version task_type auto_mapping base_model_name_or_path revision inference_mode r lora_alpha "
      "lora_dropout target_modules target_parameters exclude_modules layers_to_transform layers_pattern "
      "modules_to_save fan_in_fan_out "
      "bias use_rslora init_lora_weights ensure_weight_tying loftq_config eva_config runtime_config megatron_core "
      "qalora_group_size use_dora rank_pattern alpha_pattern trainable_token_indices");
  for (const std::string& key : refused) {
    if (settings.asks_for_something(key)) throw settings.error(key, "is not supported", remedy);
  }
  const Json all = settings.json();
  for (const auto& [key, value] : all.items()) {
    if (std::ranges::count(known, key) > 0 || !settings.asks_for_something(key)) continue;
    // PEFT names its variants of LoRA so.
    if (key.starts_with("use_") || key.ends_with("_config")) throw settings.error(key, "is not supported", remedy);
    log_warning(fmt::format("{}: `{}` is unknown, and has no effect", settings.place_of(key).str(), key));
  }
  // Some starts (PiSSA, OLoRA) also change the base's weights, which the adapter's file does not hold.
  const Json start = settings.json().value("init_lora_weights", Json());
  if (start == "loftq") {
    model::Settings loftq = settings.child("loftq_config");
    if (loftq.integer("loftq_bits", 4) != 4 || loftq.integer("loftq_iter", 1) != 1)
      throw settings.error("loftq_config", "is other than 4 bits and 1 round", remedy);
  } else if (start.is_string() && start != "gaussian" && start != "orthogonal" && start != "eva") {
    throw settings.error("init_lora_weights", "changes the base model's weights", remedy);
  }
}

// `read` takes one member of the object under `key`.
template <typename Entries, typename Read>
Entries read_entries(model::Settings& settings, const char* key, const Read& read) {
  Entries entries;
  if (!settings.asks_for_something(key)) return entries;
  model::Settings members = settings.child(key);
  for (const Json all = members.json(); const auto& [name, value] : all.items())
    entries.insert(entries.end(), {name, read(members, name)});
  return entries;
}

void read_variants(model::Settings& settings, params::LoraSettings& lora) {
  lora.dora = settings.flag("use_dora", false);
  lora.rank_pattern = read_entries<config::ByPattern<int64_t>>(
      settings, "rank_pattern",
      [](model::Settings& members, const std::string& name) { return members.size(name, 1); });
  lora.alpha_pattern = read_entries<config::ByPattern<double>>(
      settings, "alpha_pattern",
      [](model::Settings& members, const std::string& name) { return members.number(name, 1); });
  constexpr const char* tokens = "trainable_token_indices";
  lora.trainable_tokens = settings.json().value(tokens, Json()).is_array()
                              ? config::TokensByModule{{"", settings.integers(tokens)}}
                              : read_entries<config::TokensByModule>(
                                    settings, tokens, [](model::Settings& members, const std::string& name) {
                                      return members.integers(name);
                                    });
  lora.dora_place = settings.place_of("use_dora");
  lora.rank_pattern_place = settings.place_of("rank_pattern");
  lora.alpha_pattern_place = settings.place_of("alpha_pattern");
  lora.trainable_tokens_place = settings.place_of(tokens);
}

// The layers for which the file has LoRA matrices.
std::vector<std::string> adapted_modules(const fs::path& folder) {
  const size_t start = adapter_tensor_name("").size();
  std::vector<std::string> modules;
  for (const auto& [name, tensor] : open_safetensors(folder / adapter_weights_file_name)) {
    for (const std::string& ending : {params::lora_a_name(""), params::lora_embedding_a_name("")}) {
      if (name.size() > start + ending.size() && name.ends_with(ending))
        modules.push_back(name.substr(start, name.size() - start - ending.size()));
    }
  }
  return modules;
}

}  // namespace

AdapterConfig read_adapter_config(const fs::path& folder) {
  if (!fs::exists(folder / file_name)) {
    throw InputError({folder.string()}, "has no adapter_config.json",
                     "Point `lora_model_dir` at the output of a LoRA run, or train one first");
  }
  model::Settings settings(folder / file_name);
  refuse_other_methods(settings);

  params::LoraSettings lora{.rank = settings.size("r", 8),
                            .alpha = settings.number("lora_alpha", 8),
                            .dropout = settings.probability("lora_dropout", 0),
                            .rank_stabilised = settings.flag("use_rslora", false),
                            .loftq = settings.json().value("init_lora_weights", Json()) == "loftq",
                            .target_parameters = settings.texts("target_parameters"),
                            .modules_to_save = settings.texts("modules_to_save"),
                            .keep_tied = settings.flag("ensure_weight_tying", false),
                            .allow_unmatched = true,
                            .targets_place = settings.place_of("target_modules"),
                            .target_parameters_place = settings.place_of("target_parameters"),
                            .modules_to_save_place = settings.place_of("modules_to_save")};
  read_variants(settings, lora);
  const auto is_set = [&](const char* key) { return !settings.json().value(key, Json()).empty(); };
  if (is_set("layers_to_transform") || is_set("exclude_modules")) {
    lora.targets.suffixes = adapted_modules(folder);
  } else if (settings.json().value("target_modules", Json()).is_string()) {
    lora.targets.pattern = settings.text("target_modules");
  } else {
    lora.targets.suffixes = settings.texts("target_modules");
  }
  return {lora, settings.text("base_model_name_or_path", ""), settings.text("revision", "main")};
}

void write_adapter_config(const AdapterConfig& adapter, const model::ModelSpec& model, const fs::path& folder) {
  const params::LoraSettings& lora = adapter.lora;
  const auto whole_alpha = static_cast<int64_t>(lora.alpha);
  Json config = {
      {"peft_type", "LORA"},
      {"task_type", model.classifies_steps ? "TOKEN_CLS"
                    : model.scalar_head    ? "SEQ_CLS"
                                           : "CAUSAL_LM"},
      {"base_model_name_or_path", adapter.base_model},
      {"revision", adapter.revision == "main" ? Json() : Json(adapter.revision)},
      {"inference_mode", true},
      {"r", lora.rank},
      {"lora_alpha", static_cast<double>(whole_alpha) == lora.alpha ? Json(whole_alpha) : Json(lora.alpha)},
      {"lora_dropout", lora.dropout},
      {"use_rslora", lora.rank_stabilised},
      {"bias", "none"},
      {"fan_in_fan_out", model.linears.transposed_in_files},
      {"target_modules", lora.targets.pattern ? Json(*lora.targets.pattern) : Json(lora.targets.suffixes)},
      {"modules_to_save", lora.modules_to_save.empty() ? Json() : Json(lora.modules_to_save)},
  };
  // Left out unless needed, since older versions of PEFT do not know them.
  if (!lora.target_parameters.empty()) config["target_parameters"] = lora.target_parameters;
  if (lora.keep_tied) config["ensure_weight_tying"] = true;
  if (lora.dora) config["use_dora"] = true;
  for (const auto& [pattern, rank] : lora.rank_pattern) config["rank_pattern"][pattern] = rank;
  for (const auto& [pattern, alpha] : lora.alpha_pattern) config["alpha_pattern"][pattern] = alpha;
  for (const auto& [module, tokens] : lora.trainable_tokens) {
    Json& all = config["trainable_token_indices"];
    (module.empty() ? all : all[module]) = tokens;
  }
  if (lora.loftq) {
    config["init_lora_weights"] = "loftq";
    config["loftq_config"] = {{"loftq_bits", 4}, {"loftq_iter", 1}};
  }
  write_json_file(folder / file_name, config);
}

}  // namespace drover::checkpoint
