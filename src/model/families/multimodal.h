// Checkpoints that hold a text model beside vision or audio models. Drover copies what it does not run.
#pragma once

#include <map>

#include "model/families/model_config.h"
#include "model/families/settings.h"
#include "model/families/vision.h"
#include "model/spec.h"

namespace drover::model {

struct Multimodal {
  std::string text_type;  // The `model_type` of the text model, unless `text_config` may name another.
  bool may_name_another = false;
  bool tied_head = false;  // Where config.json is silent.
  std::optional<VisionFamily> vision;
  std::string text_module = "model.language_model.";
};

// By the `model_type` of config.json.
const std::map<std::string, Multimodal>& multimodal_families();

// The part of a config.json that describes its text model.
Json& text_section(Json& config);
// Those settings, with the type and the tying that the whole gives them.
Settings text_settings(Settings& config, const Multimodal& family);

// Gives the modules the names that they have within the published class.
void nest_text_model(Settings& config, const Multimodal& family, ModelSpec& model);

// Both need a model that has `names.of_tower`. The first makes the tower part of it.
void add_vision_tower(Settings config, Settings text, ModelSpec& model);
data::ImageProcessor read_image_processor(Settings& processor, const ModelConfig& model,
                                          const data::Tokenizer& tokenizer);

}  // namespace drover::model
