// The final norm and the projection onto a reward, a value, or a step's two logits. It is whole on every
// tensor-parallel rank.
#pragma once

#include "model/spec.h"

namespace drover::model {

class ScalarHead {
 public:
  ScalarHead(const Scope& scope, const ModelSpec& model);

  // fp32 [rows], or for steps [rows, 2], for those rows of `x`.
  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& rows) const;
  // Returns the gradient of `x`.
  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& rows,
                      const at::Tensor& out_grad) const;

 private:
  at::Tensor features(const ForwardContext& context, const at::Tensor& inputs, const at::Tensor& rows) const;
  void drop(const ForwardContext& context, const at::Tensor& values, const at::Tensor& rows) const;

  Norm norm_;
  params::ParameterId weight_;
  std::optional<params::ParameterId> bias_;
  DropoutSite dropout_;
};

}  // namespace drover::model
