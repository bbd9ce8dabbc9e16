// The LoRA matrices of one linear layer or of the head.
#pragma once

#include "layers/pass.h"

namespace drover {

class LoraAdapter {
 public:
  // Unset if `module` has none. `scale` is a factor of the layer's whole result.
  static std::optional<LoraAdapter> of(const ParameterTable& table, const std::string& module, float scale = 1);

  // Adds its part of the result to `out`, times `factor`.
  void forward(const Pass& pass, const at::Tensor& x, const at::Tensor& out, float factor = 1) const;
  // Adds to the gradients of its matrices, and to `x_grad`.
  void backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, const at::Tensor& x_grad,
                float factor = 1) const;

 private:
  LoraAdapter(const ParameterTable& table, const std::string& module, float scale);

  ParameterId a_;
  ParameterId b_;
  DropoutSite dropout_;
  float scale_;
};

}  // namespace drover
