// Picks each token's experts and weighs them.
#pragma once

#include "layers/dispatch.h"

namespace drover {

class Router {
 public:
  Router(const ModelDescription& model, const ParameterTable& table, int64_t block);

  // Returns each pick's weight: fp32 [picks, 1]. A recompute keeps the first picks, and does not count them again.
  at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const;
  // Between the two passes.
  const Dispatch& dispatch(const Pass& pass) const;
  // Adds to `x_grad` and to the gradient of the router, for the balancing loss too.
  void backward(const Pass& pass, const at::Tensor& x, const at::Tensor& weights_grad, const at::Tensor& x_grad,
                Tape& tape) const;

 private:
  Dispatch decide(const Pass& pass, const at::Tensor& probabilities) const;
  at::Tensor picks_of(const Pass& pass) const;

  ExpertsDescription experts_;
  int64_t block_;
  ParameterId weight_;
};

}  // namespace drover
