#include "model/families/multimodal.h"

#include "base/json.h"

namespace drover::model {

const std::map<std::string, Multimodal>& multimodal_families() {
  static const Multimodal idefics3{
      .text_type = "llama", .may_name_another = true, .vision = idefics3_vision(), .text_module = "model.text_model."};
  static const std::map<std::string, Multimodal> all = {
      {"gemma3", {.text_type = "gemma3_text", .tied_head = true}},
      {"gemma4", {.text_type = "gemma4_text", .tied_head = true, .vision = gemma4_vision()}},
      {"gemma4_unified", {.text_type = "gemma4_unified_text", .tied_head = true, .vision = gemma4_unified_vision()}},
      {"idefics3", idefics3},
      {"mistral3", {.text_type = "mistral", .may_name_another = true}},
      {"qwen2_5_vl", {"qwen2_5_vl_text"}},
      {"qwen3_5", {.text_type = "qwen3_5_text", .vision = qwen3_5_vision()}},
      {"qwen3_5_moe", {.text_type = "qwen3_5_moe_text", .vision = qwen3_5_vision()}},
      {"qwen3_vl", {.text_type = "qwen3_vl_text", .vision = qwen3_vl_vision()}},
      {"smolvlm", idefics3},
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

void nest_text_model(Settings& config, const Multimodal& family, ModelSpec& model) {
  const std::string outer = "model.", &inner = family.text_module;
  ModuleNames& names = model.names;
  const auto nest = [&](std::string& name) {
    if (name.starts_with(outer)) name.replace(0, outer.size(), inner);
  };
  for (std::string* name : {&names.embedding, &names.blocks, &model.final_norm.name}) nest(*name);
  std::ranges::for_each(names.passed_through, nest);
  names.is_multimodal = true;
  names.in_files = {{inner, "language_model.model."}, {inner, outer}, {"lm_head.", "language_model.lm_head."}};
  for (const std::string module : {"visual.", "vision_tower.", "multi_modal_projector.", "vision_embedder.",
                                   "embed_vision.", "vision_model.", "connector.", "audio_tower.", "embed_audio."})
    names.passed_through.insert(names.passed_through.end(), {module, outer + module});
  if (family.vision && config.json().value("vision_config", Json()).is_object())
    names.of_tower = family.vision->modules;
}

void add_vision_tower(Settings config, Settings text, ModelSpec& model) {
  multimodal_families().at(model.family).vision->describe_tower(config, text, model);
  ModuleNames& names = model.names;
  for (const std::string& module : names.of_tower) {
    const std::string bare = module.substr(module.find('.') + 1);
    std::erase_if(names.passed_through, [&](const std::string& start) { return start == module || start == bare; });
    names.in_files.emplace_back(module, bare);
  }
}

data::ImageProcessor read_image_processor(Settings& processor, const ModelConfig& model,
                                          const data::Tokenizer& tokenizer) {
  Settings config = model.settings;
  ModelSpec spec = model.spec;
  if (!spec.vision) add_vision_tower(config, model.text, spec);
  return multimodal_families().at(spec.family).vision->read_processor({processor, config, *spec.vision, tokenizer});
}

}  // namespace drover::model
