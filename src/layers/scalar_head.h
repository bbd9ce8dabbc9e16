// The final norm and the projection onto a reward, a value, or a step's two logits. It is whole on every
// tensor-parallel rank.
#pragma once

#include "layers/norm.h"

namespace drover {

class ScalarHead {
 public:
  ScalarHead(const ModelDescription& model, const ParameterTable& table)
      : norm_(model, table, model.names.final_norm),
        weight_(table.at(model.names.head + ".weight")),
        bias_(table.find(model.names.head + ".bias")),
        dropout_(model.names.head, model.head_dropout) {}

  // fp32 [rows], or for steps [rows, 2], for those rows of `x`.
  at::Tensor forward(const Pass& pass, const at::Tensor& x, const at::Tensor& rows) const;
  // Returns the gradient of `x`.
  at::Tensor backward(const Pass& pass, const at::Tensor& x, const at::Tensor& rows, const at::Tensor& out_grad) const;

 private:
  at::Tensor features(const Pass& pass, const at::Tensor& inputs, const at::Tensor& rows) const;
  void drop(const Pass& pass, const at::Tensor& values, const at::Tensor& rows) const;

  Norm norm_;
  ParameterId weight_;
  std::optional<ParameterId> bias_;
  DropoutSite dropout_;
};

}  // namespace drover
