// A Linear whose modules clamp their inputs and outputs to stored bounds, if the model's LinearStyle says so.
#pragma once

#include "model/layers/linear.h"

namespace drover::model {

class ClippedLinear {
 public:
  ClippedLinear(const Scope& scope, LinearSpec spec);

  // As Linear's. The backward pass multiplies again to see where the output was clamped.
  at::Tensor forward(const ForwardContext& context, const at::Tensor& x) const;
  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad) const;

 private:
  struct Bounds {
    params::ParameterId low, high;

    at::Tensor clamp(const ForwardContext& context, const at::Tensor& x) const;
    void backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& gradient) const;
  };
  struct Module {
    Linear linear;
    Bounds input, output;
    Range columns;
  };

  at::Tensor unclamped(const ForwardContext& context, const Module& module, const at::Tensor& input) const;

  std::optional<Linear> plain_;  // In place of the modules, which each need an input of their own.
  std::vector<Module> modules_;
  bool gives_partial_sums_;
};

}  // namespace drover::model
