// The biases of one linear layer of all experts, as one matrix. Every expert-parallel rank has all of it.
#pragma once

#include "model/experts/grouped_linear.h"

namespace drover::model {

class ExpertBias {
 public:
  ExpertBias(const Scope& scope, const std::string& name, int64_t experts, const params::Dimension& outputs);

  // Adds to each row its expert's bias, times its weight if there are `weights`.
  void forward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& weights,
               const at::Tensor& out) const;
  // Returns the gradient of the weights, if there are any.
  at::Tensor backward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& weights,
                      const at::Tensor& out_grad) const;

 private:
  at::Tensor for_each_row(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& like) const;

  params::ParameterId bias_;
};

}  // namespace drover::model
