#include "layers/linear.h"

#include "ops/qat_rounding.h"

namespace drover {

Linear::Linear(const ParameterTable& table, const std::vector<std::string>& modules, float scale) : scale_(scale) {
  for (int64_t column = 0; const std::string& module : modules) {
    weights_.push_back(table.at(module + ".weight"));
    if (const auto bias = table.find(module + ".bias")) biases_.push_back(*bias);
    const Part part{column, table[weights_.back()].shape[0], table[weights_.back()].quantisation,
                    LoraAdapter::of(table, module, scale)};
    gives_partial_sums_ = table[weights_.back()].role == Role::output_linear;
    column += part.columns;
    parts_.push_back(part);
  }
}

// What is decoded or rounded is made for each product, and never kept.
at::Tensor Linear::matrix(const Pass& pass, const at::Tensor& x) const {
  if (is_used_as_stored(pass)) return pass.store.stacked_weight(weights_);
  at::Tensor whole = x.new_empty({outputs(), x.size(1)}, pass.store.compute_options());
  for (size_t index = 0; const Part& part : parts_) {
    const at::Tensor stored = pass.store.weight(weights_[index++]);
    const at::Tensor rows = whole.narrow(0, part.first_column, part.columns);
    if (pass.qat.is_on()) {
      ops::round_weight(pass.qat, stored, rows);
    } else if (part.is_plain()) {
      rows.copy_(stored);
    } else {
      pass.ops.dequantise(part.quantisation, stored, rows);
    }
  }
  return whole;
}

at::Tensor Linear::forward(const Pass& pass, const at::Tensor& x) const {
  at::Tensor out = pass.empty(x, outputs());
  forward(pass, x, out);
  return out;
}

void Linear::forward(const Pass& pass, const at::Tensor& x, const at::Tensor& out) const {
  const bool adds_bias = !biases_.empty() && (!gives_partial_sums_ || pass.ranks.tensor.leads());
  const at::Tensor bias = adds_bias ? pass.store.stacked_weight(biases_) : at::Tensor();
  pass.ops.layer_product(ops::rounded_input(pass.qat, x), ops::Operand::values, matrix(pass, x).t(), out,
                         {.scale = scale_, .bias = bias});
  add_adapters(pass, x, out);
}

at::Tensor Linear::bare_matrix(const Pass& pass) const {
  return is_used_as_stored(pass) && biases_.empty() && scale_ == 1 ? pass.store.stacked_weight(weights_) : at::Tensor();
}

void Linear::add_adapters(const Pass& pass, const at::Tensor& x, const at::Tensor& out) const {
  for (const Part& part : parts_) {
    if (part.adapter) part.adapter->forward(pass, x, part.of(out));
  }
}

at::Tensor Linear::backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad) const {
  at::Tensor x_grad = pass.empty(x, x.size(1));
  backward(pass, x, out_grad, x_grad);
  return x_grad;
}

void Linear::backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad,
                      const at::Tensor& x_grad) const {
  pass.ops.layer_product(out_grad, ops::Operand::gradient, matrix(pass, x), x_grad, {.scale = scale_});
  finish_backward(pass, x, out_grad, x_grad);
}

void Linear::finish_backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad,
                             const at::Tensor& x_grad) const {
  const Store& store = pass.store;
  const at::Tensor multiplied = ops::rounded_input(pass.qat, x);
  for (size_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    const at::Tensor part_grad = part.of(out_grad);
    if (const at::Tensor gradient = store.gradient(weights_[index]); gradient.defined()) {
      pass.ops.layer_product(part_grad.t(), ops::Operand::gradient, multiplied, gradient,
                             {.accumulate = true, .scale = scale_});
    }
    if (!biases_.empty() && store.gradient(biases_[index]).defined()) {
      pass.ops.add_column_sums(part_grad, store.gradient(biases_[index]));
    }
    if (part.adapter) part.adapter->backward(pass, x, part_grad, x_grad);
  }
}

}  // namespace drover
