#include "layers/lora.h"

namespace drover {
namespace {

at::Tensor multiply(const Pass& pass, const at::Tensor& a, const at::Tensor& b,
                    const ops::ProductOptions& options = {}) {
  at::Tensor out = pass.empty(a, b.size(1));
  pass.ops.product(a, b, out, options);
  return out;
}

}  // namespace

LoraAdapter::LoraAdapter(const ParameterTable& table, const std::string& module, float scale)
    : a_(table.at(lora_a_name(module))),
      b_(table.at(lora_b_name(module))),
      dropout_(lora_a_name(module), table.lora().dropout),
      scale_(scale * table.lora().scale) {
  dropout_.first_column = table[a_].placement.first_column;
}

std::optional<LoraAdapter> LoraAdapter::of(const ParameterTable& table, const std::string& module, float scale) {
  if (!table.find(lora_a_name(module))) return std::nullopt;
  return LoraAdapter(table, module, scale);
}

void LoraAdapter::forward(const Pass& pass, const at::Tensor& x, const at::Tensor& out, float factor) const {
  const at::Tensor low_rank = multiply(pass, pass.dropped(x, dropout_), pass.store.weight(a_).t());
  pass.ops.product(low_rank, pass.store.weight(b_).t(), out, {.accumulate = true, .scale = scale_ * factor});
}

void LoraAdapter::backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, const at::Tensor& x_grad,
                           float factor) const {
  const Store& store = pass.store;
  const float scale = scale_ * factor;
  const at::Tensor a = store.weight(a_);
  const at::Tensor input = pass.dropped(x, dropout_);
  pass.ops.product(out_grad.t(), multiply(pass, input, a.t()), store.gradient(b_),
                   {.accumulate = true, .scale = scale});

  const at::Tensor low_rank_grad = multiply(pass, out_grad, store.weight(b_), {.scale = scale});
  pass.ops.product(low_rank_grad.t(), input, store.gradient(a_), {.accumulate = true});
  if (const ops::Dropout dropout = pass.dropout(dropout_); dropout.probability > 0) {
    pass.ops.dropout_add(multiply(pass, low_rank_grad, a), x_grad, dropout, x_grad);
  } else {
    pass.ops.product(low_rank_grad, a, x_grad, {.accumulate = true});
  }
}

}  // namespace drover
