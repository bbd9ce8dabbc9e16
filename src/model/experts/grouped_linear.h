// The same linear layer of every expert, applied to tokens that are sorted by expert.
#pragma once

#include "model/experts/stacked_lora.h"
#include "model/layers/linear.h"

namespace drover::model {

// Each of its matmuls is one grouped matmul: the forward pass, both gradients, and LoRA's. With quantised matrices,
// fp8, or experts that are not alike, it goes an expert at a time, for which the host reads the groups' sizes.
class GroupedLinear {
 public:
  explicit GroupedLinear(const params::ParameterTable& table) : table_(table) {}

  void add(Linear linear);
  bool are_alike() const;

  at::Tensor forward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x) const;
  at::Tensor backward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x,
                      const at::Tensor& out_grad) const;

 private:
  // Calls `pass(linear, matmuls, part)` once for all experts or once for each, where `part` narrows a tensor to the
  // rows in question. The results have `columns` columns.
  template <typename Pass>
  at::Tensor run(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x, int64_t columns,
                 const Pass& pass) const;

  const params::ParameterTable& table_;
  std::vector<Linear> linears_;
  std::optional<StackedLora> stacked_lora_;
};

}  // namespace drover::model
