// LoRA on a stack of experts' matrices, laid out as PEFT's `target_parameters` has it. A is [experts x rank, inputs],
// expert by expert. B is [outputs, rank x experts], with an expert's columns `experts` apart. Every expert-parallel
// rank has both whole.
#pragma once

#include "base/error.h"
#include "params/lora_sizes.h"

namespace drover::params {

struct StackedLoraIds {
  ParameterId a, b;
};

// Adds the matrices for each stack whose name in memory ends in a target parameter. Throws InputError for a target that
// matches none.
void add_stacked_lora(const LoraSettings& settings, LoraSizes& sizes, ParameterTable& table);

// Those of the stack that `expert_matrix` is a part of, if there are any.
std::optional<StackedLoraIds> find_stacked_lora(const ParameterTable& table, const Parameter& expert_matrix);

}  // namespace drover::params
