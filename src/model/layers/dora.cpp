#include "model/layers/dora.h"

#include "model/layers/decode_cache.h"

namespace drover::model {
namespace {

at::Tensor outputs_of(const Lora::Adapter& adapter, const at::Tensor& all) {
  return all.narrow(-1, adapter.columns.first, adapter.columns.count);
}

}  // namespace

Dora::Dora(const Linear& linear, const Matmuls& matmuls, const at::Tensor& x)
    : linear_(linear), matmuls_(matmuls), context_(matmuls.context), x_(x) {
  const auto make = [&] { return row_lengths(); };
  const void* const key = &linear.lora_.adapters().front();
  lengths_ = context_.cache != nullptr ? context_.cache->constant(key, make) : make();
}

at::Tensor Dora::with_lora_merged() const {
  at::Tensor matrix = linear_.copy_of_matrix(context_, x_);
  linear_.lora_.merge_into(context_, matrix);
  return matrix;
}

at::Tensor Dora::row_lengths() const {
  const comm::Group& group = context_.ranks.tensor;
  at::Tensor own = context_.ops.row_norms(with_lora_merged());
  return linear_.gives_partial_sums_ && group.size() > 1 ? context_.ops.row_norms(context_.of_tensor_ranks(own).t())
                                                         : own;
}

at::Tensor Dora::gains(const Lora::Adapter& adapter) const {
  return context_.ops.divide(context_.weights.weight(adapter.magnitude.value()), outputs_of(adapter, lengths_));
}

at::Tensor Dora::rows_of_base(const Lora::Adapter& adapter) const {
  return linear_.matrix(matmuls_, x_).narrow(0, adapter.columns.first, adapter.columns.count);
}

at::Tensor Dora::change_by_dropout(const Lora::Adapter& adapter, bool is_recomputed) const {
  const at::Tensor difference = context_.times(x_, -1);
  context_.ops.dropout_add(x_, difference, context_.dropout(adapter.dropout), difference);
  return matmuls_.multiply(difference, rows_of_base(adapter).t(),
                           {.scale = linear_.scale_, .is_recomputed = is_recomputed}, {});
}

at::Tensor Dora::merged_matrix() const {
  at::Tensor matrix = with_lora_merged();
  for (const Lora::Adapter& adapter : linear_.lora_.adapters())
    context_.ops.scale(outputs_of(adapter, matrix.t()), gains(adapter));
  return matrix;
}

// With LoRA's result z, and c the change by dropout, it is gain x (z + c) - c.
at::Tensor Dora::forward() const {
  const ops::Operations& ops = context_.ops;
  at::Tensor out = linear_.multiply(matmuls_, x_, {});
  for (const Lora::Adapter& adapter : linear_.lora_.adapters()) {
    const at::Tensor own = outputs_of(adapter, out);
    const at::Tensor change = linear_.lora_.drops(context_) ? change_by_dropout(adapter, false) : at::Tensor();
    if (change.defined()) ops.add(change, own);
    ops.scale(own, gains(adapter));
    if (change.defined()) ops.add(context_.times(change, -1), own);
  }
  return out;
}

at::Tensor Dora::backward(const at::Tensor& out_grad) const {
  const ops::Operations& ops = context_.ops;
  const bool drops = linear_.lora_.drops(context_);
  const at::Tensor result = linear_.multiply(matmuls_, x_, {.is_recomputed = true});
  for (const Lora::Adapter& adapter : linear_.lora_.adapters()) {
    const at::Tensor own = outputs_of(adapter, result), lengths = outputs_of(adapter, lengths_);
    if (drops) ops.add(change_by_dropout(adapter, true), own);
    ops.scale(own, outputs_of(adapter, out_grad));
    const at::Tensor sums = lengths.new_zeros(lengths.sizes());
    ops.add_column_sums(own, sums);
    ops.add(ops.divide(sums, lengths), context_.weights.gradient(adapter.magnitude.value()));
  }

  const at::Tensor& result_grad = result.copy_(out_grad);
  for (const Lora::Adapter& adapter : linear_.lora_.adapters())
    ops.scale(outputs_of(adapter, result_grad), gains(adapter));
  at::Tensor x_grad = linear_.multiply_backward(matmuls_, x_, result_grad);
  if (!drops) return x_grad;
  for (const Lora::Adapter& adapter : linear_.lora_.adapters()) {
    const at::Tensor change_grad = context_.times(outputs_of(adapter, out_grad), -1);
    ops.add(outputs_of(adapter, result_grad), change_grad);
    const at::Tensor difference_grad =
        matmuls_.multiply(change_grad, rows_of_base(adapter), {.scale = linear_.scale_}, {});
    ops.dropout_add(difference_grad, x_grad, context_.dropout(adapter.dropout), x_grad);
    ops.add(context_.times(difference_grad, -1), x_grad);
  }
  return x_grad;
}

}  // namespace drover::model
