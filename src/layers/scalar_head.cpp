// Its products are sums of elements, so that they are fp32 whatever the other products' type.
#include "layers/scalar_head.h"

namespace drover {

void ScalarHead::drop(const Pass& pass, const at::Tensor& values, const at::Tensor& rows) const {
  ops::Dropout dropout = pass.dropout(dropout_);
  if (dropout.probability == 0 || rows.numel() == 0) return;
  dropout.token_keys = dropout.token_keys.index_select(0, rows);
  pass.ops.dropout_add(values, {}, dropout, values);
}

at::Tensor ScalarHead::features(const Pass& pass, const at::Tensor& inputs, const at::Tensor& rows) const {
  at::Tensor out = inputs.new_empty(inputs.sizes());
  norm_.forward(pass, inputs, out);
  drop(pass, out, rows);
  return out;
}

at::Tensor ScalarHead::forward(const Pass& pass, const at::Tensor& x, const at::Tensor& rows) const {
  const at::Tensor weight = pass.store.weight(weight_);
  const at::Tensor values = features(pass, x.index_select(0, rows), rows);
  const at::Tensor out = x.new_empty({rows.size(0), weight.size(0)});
  for (int64_t output = 0; output < weight.size(0); ++output)
    out.select(1, output).copy_(values.mul(weight[output]).sum(1));
  if (bias_) out.add_(pass.store.weight(*bias_));
  return out.squeeze(1);
}

at::Tensor ScalarHead::backward(const Pass& pass, const at::Tensor& x, const at::Tensor& rows,
                                const at::Tensor& out_grad) const {
  const at::Tensor weight = pass.store.weight(weight_);
  const at::Tensor weight_grad = pass.store.gradient(weight_);
  const at::Tensor inputs = x.index_select(0, rows);
  const at::Tensor columns = pass.scaled(out_grad).to(at::kFloat).reshape({rows.size(0), weight.size(0)});
  if (bias_ && pass.store.gradient(*bias_).defined()) pass.store.gradient(*bias_).add_(columns.sum(0));
  const at::Tensor inputs_grad = inputs.new_zeros(inputs.sizes());
  for (int64_t output = 0; output < weight.size(0); ++output) {
    const at::Tensor column = columns.narrow(1, output, 1);
    // Made again for each output, which saves a copy.
    if (weight_grad.defined()) weight_grad[output].add_(features(pass, inputs, rows).mul_(column).sum(0));
    inputs_grad.addcmul_(column, weight[output].to(at::kFloat));
  }
  drop(pass, inputs_grad, rows);
  norm_.backward(pass, inputs, inputs_grad, inputs_grad, false);
  return x.new_zeros(x.sizes()).index_add_(0, rows, inputs_grad);
}

}  // namespace drover
