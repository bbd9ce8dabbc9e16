#include "model/experts/expert_bias.h"

namespace drover::model {

ExpertBias::ExpertBias(const Scope& scope, const std::string& name, int64_t experts, const params::Dimension& outputs)
    : bias_(scope.parameter({.name = name,
                             .shape = {experts, outputs.size},
                             .role = params::Role::bias,
                             .columns = outputs.is_split() ? std::optional(outputs) : std::nullopt,
                             .has_partial_gradient = !outputs.is_split()})) {}

// Rows that belong to no expert get one more row, of zeros.
at::Tensor ExpertBias::for_each_row(const ForwardContext& context, const ExpertRows& rows,
                                    const at::Tensor& like) const {
  const at::Tensor own = like.new_zeros({rows.experts.count + 1, like.size(1)});
  own.slice(0, 0, -1).copy_(context.weights.weight(bias_).narrow(0, rows.experts.first, rows.experts.count));
  return context.ops.gather_rows(own, context.ops.group_of_rows(rows.groups, like.size(0)));
}

void ExpertBias::forward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& weights,
                         const at::Tensor& out) const {
  const at::Tensor biases = for_each_row(context, rows, out);
  if (weights.defined()) context.ops.scale(biases, weights.to(out.scalar_type()));
  context.ops.add(biases, out);
}

at::Tensor ExpertBias::backward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& weights,
                                const at::Tensor& out_grad) const {
  const ops::Operations& ops = context.ops;
  if (const at::Tensor gradient = context.weights.gradient(bias_); gradient.defined()) {
    const at::Tensor sums = gradient.new_zeros({rows.experts.count + 1, gradient.size(1)});
    const at::Tensor terms = out_grad.to(at::kFloat);
    ops.scatter_add_rows(weights.defined() ? ops.multiply(terms, weights) : terms,
                         ops.group_of_rows(rows.groups, out_grad.size(0)), sums);
    ops.add(sums.slice(0, 0, -1), gradient.narrow(0, rows.experts.first, rows.experts.count));
  }
  if (!weights.defined()) return {};
  const at::Tensor products = for_each_row(context, rows, out_grad);
  ops.scale(products, out_grad);
  return ops.column_sums(products.t()).unsqueeze(1);
}

}  // namespace drover::model
