// The adapter of params/stacked_lora.h, as grouped matmuls beside those of the experts.
#pragma once

#include "model/experts/expert_rows.h"
#include "model/layers/forward_context.h"
#include "params/parameter_table.h"
#include "params/stacked_lora.h"

namespace drover::model {

class StackedLora {
 public:
  StackedLora(const params::ParameterTable& table, const params::StackedLoraIds& ids, int64_t experts)
      : ids_(ids), experts_(experts), scale_(table[ids.a].lora_scale) {}

  // Both add to their last argument.
  void forward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x, const at::Tensor& out) const;
  void backward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x, const at::Tensor& out_grad,
                const at::Tensor& x_grad) const;

 private:
  // Views of this rank's experts: [experts, rank, inputs] and [experts, outputs, rank].
  at::Tensor of_a(const at::Tensor& whole, const ExpertRows& rows) const;
  at::Tensor of_b(const at::Tensor& whole, const ExpertRows& rows) const;

  params::StackedLoraIds ids_;
  int64_t experts_;
  float scale_;
};

}  // namespace drover::model
