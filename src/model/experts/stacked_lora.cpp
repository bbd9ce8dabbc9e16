#include "model/experts/stacked_lora.h"

#include "model/layers/decode_cache.h"

namespace drover::model {

at::Tensor StackedLora::of_a(const at::Tensor& whole, const ExpertRows& rows) const {
  return whole.unflatten(0, {experts_, -1}).narrow(0, rows.experts.first, rows.experts.count);
}

at::Tensor StackedLora::of_b(const at::Tensor& whole, const ExpertRows& rows) const {
  return whole.unflatten(1, {-1, experts_}).permute({2, 0, 1}).narrow(0, rows.experts.first, rows.experts.count);
}

void StackedLora::forward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x,
                          const at::Tensor& out) const {
  const ops::Operations& ops = context.ops;
  const auto copy_of_b = [&] { return of_b(context.weights.weight(ids_.b), rows).clone(at::MemoryFormat::Contiguous); };
  const at::Tensor b = context.cache != nullptr ? context.cache->constant(this, copy_of_b) : copy_of_b();
  const at::Tensor projected =
      ops.grouped_matmul(x, of_a(context.weights.weight(ids_.a), rows).mT(), rows.groups, {.scale = scale_});
  ops.add(ops.grouped_matmul(projected, b.mT(), rows.groups, {}), out);
}

void StackedLora::backward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x,
                           const at::Tensor& out_grad, const at::Tensor& x_grad) const {
  const ops::Operations& ops = context.ops;
  const at::Tensor a = of_a(context.weights.weight(ids_.a), rows);
  const at::Tensor b = of_b(context.weights.weight(ids_.b), rows).clone(at::MemoryFormat::Contiguous);
  const at::Tensor b_grad = b.new_zeros(b.sizes(), at::kFloat);
  ops.grouped_weight_gradient(out_grad,
                              ops.grouped_matmul(x, a.mT(), rows.groups, {.scale = scale_, .is_recomputed = true}),
                              rows.groups, 1, b_grad);
  ops.add(b_grad, of_b(context.weights.gradient(ids_.b), rows));
  const at::Tensor projected_grad = ops.grouped_matmul(out_grad, b, rows.groups, {.scale = scale_});
  ops.grouped_weight_gradient(projected_grad, x, rows.groups, 1, of_a(context.weights.gradient(ids_.a), rows));
  ops.add(ops.grouped_matmul(projected_grad, a, rows.groups, {}), x_grad);
}

}  // namespace drover::model
