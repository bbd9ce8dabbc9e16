// Chooses each token's top-k experts and weights them, on the device.
#pragma once

#include "model/experts/experts.h"

namespace drover::model {

class Router {
 public:
  struct Routing {
    at::Tensor weights;  // fp32 [choices, 1]
    ops::SortedChoices sorted;
  };

  Router(const Scope& scope, const ExpertsSpec& spec);

  // A recompute keeps the first pass's choices, and does not count them again.
  Routing forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const;
  // Adds to `x_grad` and to the gradient of the router, for the load-balancing loss too. Overwrites `weights_grad`.
  void backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& weights_grad,
                const at::Tensor& x_grad, SavedTensors& saved) const;

 private:
  at::Tensor room_left(const ForwardContext& context, const at::Tensor& counts) const;
  at::Tensor scores_of(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const;
  void scores_backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& scores,
                       const at::Tensor& scores_grad, const at::Tensor& x_grad, SavedTensors& saved) const;
  at::Tensor expert_scales(const ForwardContext& context, const at::Tensor& choices) const;

  ExpertsSpec spec_;
  int64_t block_;
  params::ParameterId weight_;
  std::optional<params::ParameterId> bias_, selection_bias_, expert_scale_;
  std::optional<Norm> norm_;
};

}  // namespace drover::model
