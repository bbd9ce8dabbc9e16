// PEFT's adapter_config.json.
#pragma once

#include "base/files.h"
#include "model/spec.h"
#include "params/trainable.h"

namespace drover::checkpoint {

// Beside it, Drover keeps the `overrides_of_model_config` that the adapter was trained with, if there are any.
constexpr const char* adapter_overrides_file_name = "model_config_overrides.json";

struct AdapterConfig {
  params::LoraSettings lora;
  std::string base_model;
  std::string revision;
};

// Refuses, by name, the options of PEFT that change the arithmetic and are not implemented.
AdapterConfig read_adapter_config(const fs::path& folder);

void write_adapter_config(const AdapterConfig& adapter, const model::ModelSpec& model, const fs::path& folder);

}  // namespace drover::checkpoint
