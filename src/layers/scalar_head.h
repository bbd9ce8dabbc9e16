// The final norm and the projection onto one number: a reward, or a value. It is whole on every tensor-parallel rank.
#pragma once

#include "layers/norm.h"

namespace drover {

class ScalarHead {
 public:
  ScalarHead(const ModelDescription& model, const ParameterTable& table)
      : norm_(model, table, model.names.final_norm), weight_(table.at(model.names.head + ".weight")) {}

  // fp32 [rows], for those rows of `x`.
  at::Tensor forward(const Pass& pass, const at::Tensor& x, const at::Tensor& rows) const {
    return normalised(pass, x.index_select(0, rows)).mul_(pass.store.weight(weight_)).sum(1);
  }

  // Returns the gradient of `x`.
  at::Tensor backward(const Pass& pass, const at::Tensor& x, const at::Tensor& rows, const at::Tensor& out_grad) const {
    const at::Tensor inputs = x.index_select(0, rows);
    const at::Tensor column = pass.scaled(out_grad).to(at::kFloat).unsqueeze(1);
    if (const at::Tensor gradient = pass.store.gradient(weight_); gradient.defined())
      gradient.add_(normalised(pass, inputs).mul_(column).sum(0));
    const at::Tensor inputs_grad = column.mul(pass.store.weight(weight_));
    norm_.backward(pass, inputs, inputs_grad, inputs_grad, false);
    return x.new_zeros(x.sizes()).index_add_(0, rows, inputs_grad);
  }

 private:
  at::Tensor normalised(const Pass& pass, const at::Tensor& inputs) const {
    at::Tensor out = inputs.new_empty(inputs.sizes());
    norm_.forward(pass, inputs, out);
    return out;
  }

  Norm norm_;
  ParameterId weight_;
};

}  // namespace drover
