#include "checkpoint/loading/classifiers.h"

#include <fmt/format.h>

#include <array>

#include "base/json.h"
#include "base/log.h"

namespace drover::checkpoint {
namespace {

// How the names of the classes end.
constexpr const char* of_texts = "ForSequenceClassification";
constexpr const char* of_steps = "ForTokenClassification";

std::string class_name(const Json& settings) {
  const Json classes = settings.value("architectures", Json());
  return classes.is_array() && !classes.empty() && classes[0].is_string() ? classes[0].get<std::string>() : "AutoModel";
}

}  // namespace

bool describes_classifier(const model::Settings& settings) {
  const std::string name = class_name(settings.json());
  return name.ends_with(of_texts) || name.ends_with(of_steps);
}

void choose_head(const config::Config& config, bool has_trained_scalar_head, model::ModelConfig& model) {
  if (!config.process_reward_model && Json::parse(config.overrides_of_model_config.text).contains("classifier_dropout"))
    log_note("`classifier_dropout` has no effect without `process_reward_model`");
  if (!config.scores_text()) {
    if (!has_trained_scalar_head) return;
    throw InputError(config.place_of(config.lora_model_dir ? "lora_model_dir" : "base_model"),
                     fmt::format("{} is a reward model, which scores text and predicts none",
                                 config.lora_model_dir.value_or(config.base_model)),
                     "Use a language model, or to train or evaluate this one add `reward_model: true`, or "
                     "`process_reward_model: true` if it scores steps");
  }
  model::ModelSpec& spec = model.spec;
  for (const char* ending : {".weight", ".bias"}) spec.names.buffers.push_back(spec.names.head + ending);
  spec.names.head = config.process_reward_model ? spec.names.step_head : scalar_head_name;
  spec.scalar_head = true;
  spec.tied_head = false;
  if (!config.process_reward_model) return;
  spec.classifies_steps = true;
  spec.head_dropout =
      model.settings.probability("classifier_dropout", model.settings.probability("hidden_dropout", 0.1));
}

void declare_classifier(const model::ModelSpec& model, Json& settings) {
  std::string name = class_name(settings);
  for (const std::string_view suffix : std::to_array<std::string_view>(
           {"ForCausalLM", "ForConditionalGeneration", "LMHeadModel", of_texts, of_steps})) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  settings["architectures"] = Json::array({name.append(model.classifies_steps ? of_steps : of_texts)});
  settings["id2label"] = Json::object();
  settings["label2id"] = Json::object();
  for (int label = 0; label < (model.classifies_steps ? 2 : 1); ++label) {
    settings["id2label"][std::to_string(label)] = fmt::format("LABEL_{}", label);
    settings["label2id"][fmt::format("LABEL_{}", label)] = label;
  }
}

}  // namespace drover::checkpoint
