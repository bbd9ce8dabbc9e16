#include "model/families/model_config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "base/json.h"
#include "base/suggestions.h"
#include "model/experts/settings.h"
#include "model/families/multimodal.h"
#include "model/families/registry.h"

namespace drover::model {
namespace {

ModelSpec describe(Settings& config) {
  const std::string family = config.text("model_type");
  if (!families().contains(family)) {
    std::set<std::string> known;
    for (const std::string& name : std::views::keys(families())) known.insert(name);
    for (const std::string& name : std::views::keys(multimodal_families())) known.insert(name);
    throw config.error("model_type", fmt::format("is `{}`, which is not supported", family),
                       fmt::format("Use a model of one of these: {}", fmt::join(known, ", ")));
  }
  ModelSpec model = families().at(family)(config);
  // Each has its own entries in the parameter table.
  constexpr int64_t most_experts = 65536;
  if (const int64_t experts =
          find_experts(model) != nullptr ? find_experts(model)->count * count_expert_blocks(model) : 0;
      experts > most_experts) {
    throw config.error("num_hidden_layers", fmt::format("makes {} experts in all", experts),
                       fmt::format("Use at most {}", most_experts));
  }
  return model;
}

// The rotary settings have two spellings, and the file's must not outrank or take along what the user overrides.
void make_way_for_rotary_overrides(Json& config, const Json& overrides) {
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (!config.contains(key) || !config[key].is_object()) continue;
    if (config[key].contains("full_attention") && !overrides.contains("rope_parameters")) {
      for (const auto& [kind, theta] :
           {std::pair{"full_attention", "rope_theta"}, {"sliding_attention", "rope_local_base_freq"}}) {
        if (overrides.contains(theta) && config[key].value(kind, Json()).is_object())
          config[key][kind].erase("rope_theta");
      }
      continue;
    }
    const bool replaced = overrides.contains("rope_parameters") || overrides.contains("rope_scaling");
    if (config[key].contains("rope_theta") && (replaced || overrides.contains("rope_theta"))) {
      config["rope_theta"] = Json(config[key]["rope_theta"]);
      config[key].erase("rope_theta");
    }
    if (replaced) config.erase(key);
  }
}

}  // namespace

ModelConfig read_model_config(const fs::path& folder, const std::string& overrides, const Place& overrides_place) {
  const fs::path path = folder / "config.json";
  if (!fs::exists(path) && fs::exists(folder / "params.json")) {
    throw InputError({folder.string()}, "has params.json and no config.json, as Mistral's and Meta's own formats do",
                     "Use the model's release in the Hugging Face format");
  }
  if (!fs::exists(path)) {
    throw InputError({folder.string()}, "has no config.json",
                     fs::exists(folder / "adapter_config.json")
                         ? "This is an adapter: name it in `lora_model_dir`, and its base in `base_model`"
                         : "Point `base_model` at a Hugging Face model folder or a Hub id");
  }
  const Settings file(path);
  Json changes = Json::parse(overrides), merged = file.json();
  if (changes.value("text_config", Json()).is_object()) {
    const Json nested = changes["text_config"];
    changes.erase("text_config");
    changes.update(nested);
  }
  const Json own = text_section(merged);
  make_way_for_rotary_overrides(text_section(merged), changes);
  for (const auto& [key, value] : changes.items()) {
    if (merged.contains(key)) merged[key] = value;
    if (own.contains(key) || !file.json().contains(key)) text_section(merged)[key] = value;
  }

  Settings settings(
      merged, [=](const std::string& key) { return changes.contains(key) ? overrides_place : file.place_of(key); });
  const std::string family = settings.text("model_type");
  const auto multimodal = multimodal_families().find(family);
  const bool is_multimodal = multimodal != multimodal_families().end();
  Settings text = is_multimodal ? text_settings(settings, multimodal->second) : settings;
  ModelSpec spec = describe(text);
  spec.family = family;
  if (is_multimodal) nest_text_model(settings, multimodal->second, spec);

  std::vector<std::string> known(text.keys_read().begin(), text.keys_read().end());
  known.insert(known.end(), {"use_cache", "bos_token_id", "eos_token_id", "pad_token_id", "classifier_dropout",
                             "quantization_config"});
  for (const auto& [key, value] : changes.items()) {
    if (file.json().contains(key) || own.contains(key) || std::ranges::count(known, key) > 0) continue;
    throw settings.error(key, fmt::format("is not a setting of {} models", spec.family), suggest_among(key, known));
  }
  return {std::move(settings), std::move(text), std::move(spec)};
}

}  // namespace drover::model
