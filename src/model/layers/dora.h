// DoRA: each output of an adapted module is multiplied by its gain, a trained magnitude over the length of its row of
// W + B A. As in PEFT, that length counts as a constant, and dropout applies to the input of W too where the gain
// differs from 1.
#pragma once

#include "model/layers/linear.h"

namespace drover::model {

// One pass through a linear layer whose adapters have magnitudes.
class Dora {
 public:
  // Keeps the references.
  Dora(const Linear& linear, const Matmuls& matmuls, const at::Tensor& x);

  // Both leave out the bias.
  at::Tensor forward() const;
  at::Tensor backward(const at::Tensor& out_grad) const;
  at::Tensor merged_matrix() const;  // [outputs, inputs]

 private:
  at::Tensor with_lora_merged() const;
  at::Tensor row_lengths() const;
  at::Tensor gains(const Lora::Adapter& adapter) const;
  at::Tensor rows_of_base(const Lora::Adapter& adapter) const;
  // W (dropout(x) - x)
  at::Tensor change_by_dropout(const Lora::Adapter& adapter, bool is_recomputed) const;

  const Linear& linear_;
  const Matmuls& matmuls_;
  const ForwardContext& context_;
  const at::Tensor& x_;
  at::Tensor lengths_;  // fp32 [outputs]
};

}  // namespace drover::model
