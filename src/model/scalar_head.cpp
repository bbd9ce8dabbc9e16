#include "model/scalar_head.h"

namespace drover::model {

ScalarHead::ScalarHead(const Scope& scope, const ModelSpec& model)
    : norm_(scope, model.final_norm),
      weight_(scope.parameter({model.names.head + ".weight",
                               {model.classifies_steps ? 2 : 1, model.hidden_size},
                               params::Role::scalar_head,
                               model.linears.initialiser,
                               params::Policy::matrix()})),
      dropout_(model.names.head, model.head_dropout) {
  if (model.classifies_steps) bias_ = scope.parameter({model.names.head + ".bias", {2}, params::Role::scalar_head});
}

void ScalarHead::drop(const ForwardContext& context, const at::Tensor& values, const at::Tensor& rows) const {
  ops::Dropout dropout = context.dropout(dropout_);
  if (dropout.probability == 0 || rows.numel() == 0) return;
  dropout.token_keys = context.ops.gather_rows(dropout.token_keys, rows);
  context.ops.dropout_add(values, {}, dropout, values);
}

at::Tensor ScalarHead::features(const ForwardContext& context, const at::Tensor& inputs, const at::Tensor& rows) const {
  at::Tensor out = inputs.new_empty(inputs.sizes());
  norm_.forward(context, inputs, out);
  drop(context, out, rows);
  return out;
}

at::Tensor ScalarHead::forward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& rows) const {
  const at::Tensor values = features(context, context.ops.gather_rows(x, rows), rows);
  const at::Tensor bias = bias_ ? context.weights.weight(*bias_) : at::Tensor();
  return context.ops.score_forward(values, context.weights.weight(weight_), bias).squeeze(1);
}

at::Tensor ScalarHead::backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& rows,
                                const at::Tensor& out_grad) const {
  const params::Weights& weights = context.weights;
  const at::Tensor weight = weights.weight(weight_);
  const at::Tensor inputs = context.ops.gather_rows(x, rows);
  const at::Tensor columns = context.scaled(out_grad).to(at::kFloat).reshape({rows.size(0), weight.size(0)});
  const at::Tensor inputs_grad =
      context.ops.score_backward(features(context, inputs, rows), weight, columns, weights.gradient(weight_),
                                 bias_ ? weights.gradient(*bias_) : at::Tensor());
  drop(context, inputs_grad, rows);
  norm_.backward(context, inputs, inputs_grad, inputs_grad, false);
  at::Tensor x_grad = x.new_zeros(x.sizes());
  context.ops.scatter_add_rows(inputs_grad, rows, x_grad);
  return x_grad;
}

}  // namespace drover::model
