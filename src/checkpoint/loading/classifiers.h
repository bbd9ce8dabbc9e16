// Reward models and process reward models, as transformers' classifiers have them.
#pragma once

#include "config/config.h"
#include "model/families/model_config.h"

namespace drover::checkpoint {

constexpr const char* scalar_head_name = "score";

bool describes_classifier(const model::Settings& settings);

// Puts the head that the objective needs into the description. Throws InputError if a language model is needed, and the
// files hold none.
void choose_head(const config::Config& config, bool has_trained_scalar_head, model::ModelConfig& model);

// Turns a language model's config.json into that of `model`, which has a scalar head.
void declare_classifier(const model::ModelSpec& model, Json& settings);

}  // namespace drover::checkpoint
