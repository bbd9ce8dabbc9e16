// A model's experts as a whole, and the config's keys for them.
#pragma once

#include "config/config.h"
#include "model/experts/experts.h"
#include "model/spec.h"

namespace drover::model {

// Those of the first block that has any, or null. All blocks have the same number, and the same loss coefficient.
const ExpertsSpec* find_experts(const ModelSpec& model);
int64_t count_expert_blocks(const ModelSpec& model);

// Throws InputError if the config has a key for experts and the model has none.
void apply_expert_settings(const config::Config& config, ModelSpec& model);

}  // namespace drover::model
