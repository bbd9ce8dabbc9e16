// What a run does with a base model that is published in a quantised format.
#pragma once

#include "config/config.h"
#include "hub/model_files.h"
#include "model/families/model_config.h"
#include "params/parameter_table.h"

namespace drover::checkpoint {

// Throws InputError unless Drover decodes the format that `quantization_config` names, if there is one.
void check_quantisation_config(model::Settings& settings);

// Quantises the frozen linear layers of `table`. Those that are published in a quantised format keep their codes under
// an adapter, or where `load_in_4bit` asks for what they have. For that it reads the names of the model's tensors.
void quantise_base(const config::Config& config, bool has_adapter, model::ModelConfig& model, hub::ModelFiles& files,
                   params::ParameterTable& table);

}  // namespace drover::checkpoint
