// The values that a layer's operands would have once quantised, as torchao's fake quantisers give them. Gradients pass
// straight through, so there is no backward pass.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>

#include "config/config.h"

namespace drover::ops {

// Step 0, which is an evaluation before any training, goes as the first does.
inline bool step_rounds(const QatConfig& qat, int64_t step) {
  return std::max<int64_t>(step, 1) > qat.fake_quant_after_n_steps;
}

// Both are [outputs, inputs].
void round_weight(const QatConfig& qat, const at::Tensor& weight, const at::Tensor& out);

// `x` itself if `qat` leaves inputs as they are. No token's values depend on another's.
at::Tensor rounded_input(const QatConfig& qat, const at::Tensor& x);

}  // namespace drover::ops
