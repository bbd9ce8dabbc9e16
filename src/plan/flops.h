// The arithmetic that training needs, for reporting speed. Recomputed work is not counted.
#pragma once

#include <cstdint>
#include <set>
#include <span>

#include "plan/parameter_table.h"

namespace drover {

// Of the forward and backward passes over one micro-batch: matrix products and attention, a multiply-add being 2.
// Only attention has work for `repeated_tokens`. The weights of `resting_units` get no gradient.
double training_flops(const ModelDescription& model, const ParameterTable& table,
                      std::span<const int32_t> document_starts, int64_t trained_tokens, int64_t repeated_tokens = 0,
                      const std::set<int64_t>& resting_units = {});

}  // namespace drover
