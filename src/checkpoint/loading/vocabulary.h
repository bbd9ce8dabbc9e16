// How a run's tokenizer stands to its base model: what it takes from the base's, and whether the embedding must grow.
#pragma once

#include "checkpoint/files/safetensors.h"
#include "config/config.h"
#include "data/tokenizer/tokenizer.h"
#include "hub/model_files.h"
#include "model/spec.h"

namespace drover::checkpoint {

// For a `tokenizer` from elsewhere. Returns the size of the base's own, or 0 if that is absent or another vocabulary.
int64_t inherit_from_base(hub::ModelFiles& base, std::string_view model_type, data::Tokenizer& tokenizer);

// The rows of the embedding or the head among a model's or an adapter's tensors, or 0 if they have neither.
int64_t token_rows_in(const StoredTensors& tensors, const model::ModelSpec& model);

// Whether, before any data is read, a run is known to need a token that `model` has no row for.
bool needs_more_rows(const config::Config& config, const data::Tokenizer& tokenizer, const model::ModelSpec& model);

}  // namespace drover::checkpoint
