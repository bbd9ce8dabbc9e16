#include "model/families/multimodal.h"

#include "base/json.h"

namespace drover::model {

const std::map<std::string, Multimodal>& multimodal_families() {
  static const std::map<std::string, Multimodal> all = {
      {"gemma3", {.text_type = "gemma3_text", .tied_head = true}},
      {"gemma4", {.text_type = "gemma4_text", .tied_head = true}},
      {"gemma4_unified", {.text_type = "gemma4_unified_text", .tied_head = true}},
      {"mistral3", {.text_type = "mistral", .may_name_another = true}},
      {"qwen2_5_vl", {"qwen2_5_vl_text"}},
      {"qwen3_5", {"qwen3_5_text"}},
      {"qwen3_5_moe", {"qwen3_5_moe_text"}},
      {"qwen3_vl", {"qwen3_vl_text"}},
  };
  return all;
}

// Qwen2.5-VL's releases have the text model's settings at the top.
Json& text_section(Json& config) {
  return config.value("text_config", Json()).is_object() ? config["text_config"] : config;
}

Settings text_settings(Settings& config, const Multimodal& family) {
  Settings text = config.has("text_config") ? config.child("text_config") : config;
  Json settings = text.json();
  settings["model_type"] = family.may_name_another ? text.text("model_type", family.text_type) : family.text_type;
  constexpr const char* tying = "tie_word_embeddings";
  settings[tying] = config.flag(tying, text.flag(tying, family.tied_head));
  return {settings, [config](const std::string& key) { return config.place_of(key); }};
}

void nest_text_model(ModelSpec& model) {
  constexpr std::string_view outer = "model.", inner = "model.language_model.";
  ModuleNames& names = model.names;
  const auto nest = [&](std::string& name) {
    if (name.starts_with(outer)) name.replace(0, outer.size(), inner);
  };
  for (std::string* name : {&names.embedding, &names.blocks, &model.final_norm.name}) nest(*name);
  std::ranges::for_each(names.passed_through, nest);
  names.is_multimodal = true;
  names.in_files = {{std::string(inner), "language_model.model."},
                    {std::string(inner), std::string(outer)},
                    {"lm_head.", "language_model.lm_head."}};
  for (const std::string module : {"visual.", "vision_tower.", "multi_modal_projector.", "vision_embedder.",
                                   "embed_vision.", "audio_tower.", "embed_audio."})
    names.passed_through.insert(names.passed_through.end(), {module, std::string(outer) + module});
}

}  // namespace drover::model
