// What an adapter that a run starts from decides about its model.
#pragma once

#include "base/files.h"
#include "model/spec.h"
#include "params/trainable.h"

namespace drover::checkpoint {

// An adapter's shape is its own. The config may change its dropout, and must not contradict the rest.
params::LoraSettings continue_adapter(const config::Config& config, const fs::path& folder,
                                      const model::ModelSpec& model, const params::ParameterTable& table);

// Whether it has tensors for the model's vision tower.
bool holds_tower(const std::optional<fs::path>& adapter, const model::ModelSpec& model);

// Of a resized embedding that it holds, or 0.
int64_t token_rows_of(const std::optional<fs::path>& adapter, const model::ModelSpec& model);

}  // namespace drover::checkpoint
