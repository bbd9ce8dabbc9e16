// Encodes a frozen matrix while it is loaded, as backend/kernels/quantised.h has it.
#pragma once

#include <span>

#include "checkpoint/loading/initial_weights.h"

namespace drover::checkpoint {

// In place, in blocks from the start of `weights`, whose scales stay exact.
void round_to_nf4(std::span<float> weights);

// Throws InputError, since a code would hide such a weight. `values` are on the CPU.
void require_finite(const at::Tensor& values, const params::Parameter& parameter);

class Quantiser {
 public:
  // NF4 reads the whole matrix for its scales, so that a weight gets the same value on whichever rank it lies. `table`
  // is the whole model's. Keeps the references.
  Quantiser(const InitialWeights& weights, const params::ParameterTable& table, params::ParameterId id);

  // uint8 [rows, bytes], for these rows and columns of the whole.
  at::Tensor encode(const Range& rows, const Range& columns) const;

 private:
  void measure_blocks(const params::ParameterTable& table);
  void encode_nf4(const float* weights, int64_t first_element, int64_t count, uint8_t* out) const;

  const InitialWeights& weights_;
  const params::Parameter& parameter_;
  params::ParameterId id_;
  std::vector<float> block_scales_;
  float mean_scale_ = 0;
  std::vector<float> group_scales_;
};

}  // namespace drover::checkpoint
