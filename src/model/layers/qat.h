// Quantisation-aware training. Matmuls take fake-quantised copies of their operands, as torchao makes them. Gradients
// pass straight through, so there is no backward pass.
#pragma once

#include "backend/ops/operations.h"
#include "config/config.h"
#include "params/parameter_table.h"

namespace drover::model {

class Qat {
 public:
  Qat() = default;  // It is off.
  explicit Qat(const config::QatConfig& config) : config_(config) {}

  // As it applies in `step`. Step 0, an evaluation before any training, goes as step 1 does.
  Qat in_step(int64_t step) const {
    return std::max<int64_t>(step, 1) > config_.fake_quant_after_n_steps ? *this : Qat();
  }

  bool is_on() const { return config_.is_on(); }
  // Both are [outputs, inputs].
  void quantise_weight(const ops::Operations& ops, const at::Tensor& weight, const at::Tensor& out) const;
  // `x` itself if inputs are not quantised. No token's values depend on another's.
  at::Tensor quantised_input(const ops::Operations& ops, const at::Tensor& x) const;

 private:
  config::QatConfig config_;
};

// Throws InputError if `qat` does not suit the model.
void check_qat(const config::Config& config, const params::ParameterTable& table);

}  // namespace drover::model
