#include "model/layers/lora.h"

#include <ATen/ops/cat.h>

namespace drover::model {
namespace {

at::Tensor columns_in(const at::Tensor& x, const Range& columns) {
  return columns.count == x.size(1) ? x : x.narrow(1, columns.first, columns.count);
}

at::Tensor with_dropout(const ForwardContext& context, const at::Tensor& x, const ops::Dropout& dropout) {
  at::Tensor out = context.empty(x, x.size(1));
  context.ops.dropout_add(x, {}, dropout, out);
  return out;
}

}  // namespace

void Lora::add(const std::string& module, const Range& columns) {
  const std::optional<params::ParameterId> a = table_->find(params::lora_a_name(module));
  if (!a) return;
  const params::Parameter& matrix = (*table_)[*a];
  DropoutSite dropout(matrix.name, table_->lora().dropout);
  dropout.first_column = matrix.placement.first_column;
  adapters_.push_back({*a,
                       table_->at(params::lora_b_name(module)),
                       columns,
                       {empty() ? 0 : adapters_.back().ranks.end(), matrix.shape[0]},
                       dropout,
                       matrix.lora_scale,
                       table_->find(params::magnitude_name(module))});
  stacked_a_.push_back(*a);
}

std::vector<params::ParameterId> Lora::parameters() const {
  std::vector<params::ParameterId> all;
  for (const Adapter& adapter : adapters_) all.insert(all.end(), {adapter.a, adapter.b});
  return all;
}

std::vector<ops::LowRank> Lora::forward(const Matmuls& matmuls, const at::Tensor& x, bool is_recomputed) const {
  const ForwardContext& context = matmuls.context;
  const auto project = [&](const at::Tensor& input, const Matmuls::Ids& a, float scale) {
    return matmuls.multiply(input, matmuls.weight(a).mT(), {.scale = scale, .is_recomputed = is_recomputed}, {});
  };
  const at::Tensor stacked = empty() || drops(context) ? at::Tensor() : project(x, stacked_a_, adapters_.front().scale);
  std::vector<ops::LowRank> terms;
  terms.reserve(adapters_.size());
  for (const Adapter& adapter : adapters_) {
    const at::Tensor projected = stacked.defined()
                                     ? columns_in(stacked, adapter.ranks)
                                     : project(with_dropout(context, x, matmuls.dropout(adapter.a, adapter.dropout)),
                                               {adapter.a}, adapter.scale);
    if (stacked.defined() && adapter.scale != adapters_.front().scale)
      context.ops.scale(projected, adapter.scale / adapters_.front().scale);
    terms.push_back({projected, matmuls.weight({adapter.b}).mT(), adapter.columns.first});
  }
  return terms;
}

at::Tensor Lora::backward(const Matmuls& matmuls, const at::Tensor& x, const at::Tensor& out_grad, float scale,
                          const std::function<at::Tensor(std::span<const ops::LowRank>)>& base) const {
  if (empty()) return base({});
  const ForwardContext& context = matmuls.context;
  std::vector<at::Tensor> gradients;  // Of each A's result.
  const auto through_b = [&](const Adapter& adapter, const at::Tensor& projected) {
    const at::Tensor own_grad = columns_in(out_grad, adapter.columns);
    matmuls.add_weight_gradient(own_grad, projected, scale, matmuls.gradient({adapter.b}), {});
    return matmuls.multiply(own_grad, matmuls.weight({adapter.b}), {.scale = adapter.scale}, {});
  };
  if (!drops(context)) {
    for (const ops::LowRank& term : forward(matmuls, x, true))
      gradients.push_back(through_b(adapters_[gradients.size()], term.a));
    const ops::LowRank term{gradients.size() == 1 ? gradients.front() : at::cat(gradients, 1),
                            matmuls.weight(stacked_a_)};
    gradients.clear();
    matmuls.add_weight_gradient(term.a, x, scale, matmuls.gradient(stacked_a_), {});
    return base({&term, 1});
  }
  at::Tensor x_grad = base({});
  for (const Adapter& adapter : adapters_) {
    const ops::Dropout dropout = matmuls.dropout(adapter.a, adapter.dropout);
    const at::Tensor a = matmuls.weight({adapter.a}), input = with_dropout(context, x, dropout);
    const at::Tensor gradient =
        through_b(adapter, matmuls.multiply(input, a.mT(), {.scale = adapter.scale, .is_recomputed = true}, {}));
    matmuls.add_weight_gradient(gradient, input, scale, matmuls.gradient({adapter.a}), {});
    context.ops.dropout_add(matmuls.multiply(gradient, a, {.scale = scale}, {}), x_grad, dropout, x_grad);
  }
  return x_grad;
}

void Lora::merge_into(const ForwardContext& context, const at::Tensor& matrix) const {
  for (const Adapter& adapter : adapters_) {
    context.ops.matmul(context.weights.weight(adapter.b), context.weights.weight(adapter.a),
                       matrix.narrow(0, adapter.columns.first, adapter.columns.count),
                       {.accumulate = true, .scale = adapter.scale});
  }
}

}  // namespace drover::model
