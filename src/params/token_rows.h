// PEFT's `trainable_token_indices`: a small trained matrix replaces some rows of the frozen embedding or head.
#pragma once

#include "params/trainable.h"

namespace drover::params {

// Whether a tied embedding and head would get different rows.
bool token_rows_untie(const LoraSettings& settings, const ParameterTable& table);

// Adds those matrices. One on a tied embedding serves the head too. Throws InputError for bad names and ids.
void add_token_rows(const LoraSettings& settings, ParameterTable& table);

// The ids of the trained rows of `module`, the embedding or the head.
std::vector<int64_t> tokens_with_own_rows(const ParameterTable& table, const std::string& module);

}  // namespace drover::params
