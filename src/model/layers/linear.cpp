#include "model/layers/linear.h"
#include "model/layers/decode_cache.h"
#include "model/layers/dora.h"

namespace drover::model {

Linear::Linear(const Scope& scope, const LinearSpec& spec)
    : lora_(scope.table()), scale_(spec.scale), gives_partial_sums_(spec.input.is_split()) {
  const LinearStyle& style = scope.linears();
  params::Policy policy = params::Policy::matrix();
  policy.is_one_matrix_for_muon = style.fused_is_one_matrix_for_muon;
  policy.takes_lora = spec.takes_lora;
  std::optional<params::FileMapping::Stack> stack = spec.stack;
  auto next_output = spec.outputs.begin();
  for (int64_t column = 0; const std::string& name : spec.names) {
    const int64_t count = !spec.outputs_per_name.empty() ? spec.outputs_per_name[parts_.size()]
                                                         : std::ssize(spec.outputs) / std::ssize(spec.names);
    std::vector<params::Dimension> row_parts(next_output, next_output + count);
    next_output += count;
    const int64_t row_groups = count > 1 ? spec.row_groups : 1;
    int64_t rows = 0;
    for (const params::Dimension& part : row_parts) rows += part.size;
    if (!row_parts.front().is_split()) row_parts.clear();
    const bool is_replicated = row_parts.empty() && !gives_partial_sums_;
    weights_.push_back(
        scope.parameter({.name = name + ".weight",
                         .shape = {rows, spec.input.size},
                         .role = params::Role::linear,
                         .initialiser = spec.initialiser.value_or(style.initialiser),
                         .policy = policy,
                         .file = {style.transposed_in_files || spec.transposed_in_files, row_groups, stack},
                         .row_parts = row_parts,
                         .columns = gives_partial_sums_ ? std::optional(spec.input) : std::nullopt,
                         .has_partial_gradient = is_replicated}));
    if (spec.bias) {
      biases_.push_back(scope.parameter({.name = name + ".bias",
                                         .shape = {rows},
                                         .role = params::Role::bias,
                                         .file = {.row_groups = row_groups},
                                         .row_parts = row_parts,
                                         .has_partial_gradient = is_replicated}));
    }
    if (stack) stack->first_row += rows;
    const params::Parameter& local = scope.table()[weights_.back()];
    parts_.push_back({{column, local.shape[0]}, local.quantisation});
    lora_.add(scope.full_name(name), parts_.back().columns);
    column += local.shape[0];
  }
}

std::vector<params::ParameterId> Linear::parameters() const {
  std::vector<params::ParameterId> all = lora_.parameters();
  for (const auto* more : {&weights_, &biases_}) all.insert(all.end(), more->begin(), more->end());
  return all;
}

at::Tensor Linear::copy_of_matrix(const ForwardContext& context, const at::Tensor& x) const {
  at::Tensor whole = x.new_empty({outputs(), x.size(1)}, context.weights.compute_options());
  for (size_t index = 0; const Part& part : parts_) {
    const at::Tensor stored = context.weights.weight(weights_[index++]);
    const at::Tensor rows = whole.narrow(0, part.columns.first, part.columns.count);
    if (context.qat.is_on()) {
      context.qat.quantise_weight(context.ops, stored, rows);
    } else if (part.is_plain()) {
      rows.copy_(stored);
    } else {
      context.ops.dequantise(part.quantisation, stored, rows);
    }
  }
  return whole;
}

at::Tensor Linear::matrix(const Matmuls& matmuls, const at::Tensor& x) const {
  return is_used_as_stored(matmuls.context) ? matmuls.weight(weights_) : copy_of_matrix(matmuls.context, x);
}

at::Tensor Linear::bias(const ForwardContext& context) const {
  const bool adds_bias = !biases_.empty() && (!gives_partial_sums_ || context.ranks.tensor.leads());
  return adds_bias ? context.weights.stacked_weight(biases_) : at::Tensor();
}

// Generation keeps its view of the matrix, or a merged copy, unless the base matmul rounds its operands further.
at::Tensor Linear::forward(const ForwardContext& context, const at::Tensor& x) const {
  const Matmuls matmuls(context);
  const bool is_plain = lora_.empty() && is_used_as_stored(context);
  if (context.cache == nullptr || !(is_plain || context.cache->merges_weights()) || context.qat.is_on() ||
      context.ops.multiplies_in_fp8)
    return forward(matmuls, x);
  const at::Tensor& kept = context.cache->constant(this, [&] {
    if (lora_.is_dora()) return Dora(*this, matmuls, x).merged_matrix().t();
    const at::Tensor whole = is_plain ? matmuls.weight(weights_) : copy_of_matrix(context, x);
    lora_.merge_into(context, whole);
    return whole.t();
  });
  return matmuls.multiply(x, kept, {.scale = scale_, .bias = bias(context)}, {});
}

at::Tensor Linear::multiply(const Matmuls& matmuls, const at::Tensor& x, ops::MatmulOptions options) const {
  const ForwardContext& context = matmuls.context;
  const std::vector<ops::LowRank> terms = lora_.forward(matmuls, x, options.is_recomputed);
  options.scale = scale_;
  options.low_rank = terms;
  return matmuls.multiply(context.qat.quantised_input(context.ops, x), matrix(matmuls, x).mT(), options,
                          ops::Operand::values);
}

at::Tensor Linear::forward(const Matmuls& matmuls, const at::Tensor& x) const {
  const at::Tensor added = bias(matmuls.context);
  if (!lora_.is_dora()) return multiply(matmuls, x, {.bias = added});
  at::Tensor out = Dora(*this, matmuls, x).forward();
  if (added.defined()) matmuls.context.ops.add(added, out);
  return out;
}

void Linear::add_own_gradients(const Matmuls& matmuls, const at::Tensor& x, const at::Tensor& out_grad) const {
  const ForwardContext& context = matmuls.context;
  const at::Tensor multiplied = context.qat.quantised_input(context.ops, x);
  // In fp8, each part's gradient has a scale of its own.
  const at::Tensor stacked = context.ops.multiplies_in_fp8 ? at::Tensor() : matmuls.gradient(weights_);
  if (stacked.defined()) matmuls.add_weight_gradient(out_grad, multiplied, scale_, stacked, {});
  for (size_t index = 0; index < parts_.size(); ++index) {
    if (const at::Tensor gradient = stacked.defined() ? at::Tensor() : matmuls.gradient({weights_[index]});
        gradient.defined())
      matmuls.add_weight_gradient(parts_[index].of(out_grad), multiplied, scale_, gradient, ops::Operand::gradient);
    if (const at::Tensor gradient = biases_.empty() ? at::Tensor() : context.weights.gradient(biases_[index]);
        gradient.defined())
      context.ops.add_column_sums(parts_[index].of(out_grad), gradient);
  }
}

at::Tensor Linear::backward(const Matmuls& matmuls, const at::Tensor& x, const at::Tensor& out_grad) const {
  add_own_gradients(matmuls, x, out_grad);
  return lora_.is_dora() ? Dora(*this, matmuls, x).backward(out_grad) : multiply_backward(matmuls, x, out_grad);
}

at::Tensor Linear::multiply_backward(const Matmuls& matmuls, const at::Tensor& x, const at::Tensor& out_grad) const {
  return lora_.backward(matmuls, x, out_grad, scale_, [&](std::span<const ops::LowRank> terms) {
    return matmuls.multiply(out_grad, matrix(matmuls, x), {.scale = scale_, .low_rank = terms}, ops::Operand::gradient);
  });
}

}  // namespace drover::model
