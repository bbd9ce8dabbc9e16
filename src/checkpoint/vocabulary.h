// How a run's tokenizer stands to its base model: what it takes from the base's, and whether the embedding must grow.
#pragma once

#include "checkpoint/safetensors.h"
#include "config/config.h"
#include "families/description.h"
#include "hub/model_source.h"
#include "text/tokenizer/tokenizer.h"

namespace drover {

// For a `tokenizer` from elsewhere. Returns the size of the base's own, or 0 if that is absent or another vocabulary.
int64_t inherit_from_base(ModelSource& base, std::string_view model_type, Tokenizer& tokenizer);

// The rows of the embedding or the head among a model's or an adapter's tensors, or 0 if they have neither.
int64_t token_rows_in(const StoredTensors& tensors, const ModelDescription& model);

// Whether, before any data is read, a run is known to need a token that `model` has no row for.
bool needs_more_rows(const Config& config, const Tokenizer& tokenizer, const ModelDescription& model);

}  // namespace drover
