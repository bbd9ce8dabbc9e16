// The reference kernels of element-wise arithmetic and of lookups by index.
#include <ATen/ops/linalg_vector_norm.h>
#include "backend/ops/operations.h"

namespace drover::ops {

void Operations::add(const at::Tensor& x, const at::Tensor& out) const { out.add_(x); }
void Operations::scale(const at::Tensor& out, double factor) const { out.mul_(factor); }
void Operations::scale(const at::Tensor& out, const at::Tensor& factor) const { out.mul_(factor); }
at::Tensor Operations::multiply(const at::Tensor& x, const at::Tensor& factor) const { return x.mul(factor); }

at::Tensor Operations::column_sums(const at::Tensor& x) const { return x.sum(0); }

at::Tensor Operations::row_norms(const at::Tensor& x) const {
  return at::linalg_vector_norm(x, 2, 1, false, at::kFloat);
}

at::Tensor Operations::clamp(const at::Tensor& x, const at::Tensor& low, const at::Tensor& high) const {
  return x.clamp(low.to(x.scalar_type()), high.to(x.scalar_type()));
}

void Operations::clamp_backward(const at::Tensor& x, const at::Tensor& low, const at::Tensor& high,
                                const at::Tensor& gradient) const {
  gradient.masked_fill_(x.lt(low.to(x.scalar_type())).bitwise_or_(x.gt(high.to(x.scalar_type()))), 0);
}

at::Tensor Operations::divide(const at::Tensor& x, const at::Tensor& divisor) const { return x.div(divisor); }

at::Tensor Operations::one_hot(const at::Tensor& ids, const at::Tensor& known) const {
  return ids.unsqueeze(1).eq(known).to(at::kFloat);
}

void Operations::soft_cap(const at::Tensor& out, float cap, float limit) const { out.div_(cap).tanh_().mul_(limit); }

at::Tensor Operations::soft_cap_slope(const at::Tensor& capped, float limit) const {
  return capped.div(limit).square_().neg_().add_(1);
}

at::Tensor Operations::softmax(const at::Tensor& x) const { return x.softmax(1); }

at::Tensor Operations::softmax_backward(const at::Tensor& probabilities, const at::Tensor& out_grad) const {
  return out_grad.sub_(out_grad.mul(probabilities).sum(1, true)).mul_(probabilities);
}

TopK Operations::top_k(const at::Tensor& x, int64_t k) const {
  const auto [values, indices] = x.topk(k, 1);
  return {values, indices};
}

at::Tensor Operations::gather_rows(const at::Tensor& x, const at::Tensor& index) const {
  return x.index_select(0, index);
}

at::Tensor Operations::gather_rows_or_zeros(const at::Tensor& x, const at::Tensor& index) const {
  if (x.size(0) == 0) return x.new_zeros({index.size(0), x.size(1)});
  return gather_rows(x, index.clamp_min(0)).masked_fill_(index.lt(0).unsqueeze(1), 0);
}

// It gathers one of each row's terms at a time. Scattering would add in no fixed order on a GPU.
void Operations::sum_gathered_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const {
  out.zero_();
  for (int64_t term = 0; term < index.size(1); ++term) out.add_(gather_rows_or_zeros(x, index.select(1, term)));
}

void Operations::scatter_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const {
  out.index_copy_(0, index, x);
}

void Operations::scatter_add_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const {
  out.index_add_(0, index, x);
}

at::Tensor Operations::gather_columns(const at::Tensor& x, const at::Tensor& index) const {
  return x.gather(1, index.expand({x.size(0), -1}));
}

void Operations::scatter_add_columns(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const {
  out.scatter_add_(1, index.expand(x.sizes()), x);
}

at::Tensor Lookup::rows() const { return own_ids ? ids.sub(own_ids->first).clamp_(0, own_ids->count - 1) : ids; }

at::Tensor Lookup::is_elsewhere() const {
  return ids.lt(own_ids.value().first).bitwise_or_(ids.ge(own_ids->end())).unsqueeze(1);
}

at::Tensor Operations::embedding_forward(const Lookup& lookup, const at::Tensor& weight) const {
  at::Tensor out = gather_rows(weight, lookup.rows());
  if (lookup.own_ids) out.masked_fill_(lookup.is_elsewhere(), 0);
  return out;
}

void Operations::embedding_backward(const Lookup& lookup, std::optional<int64_t> padding_id, const at::Tensor& out_grad,
                                    const at::Tensor& weight_grad) const {
  if (!weight_grad.defined()) return;
  if (padding_id) out_grad.masked_fill_(lookup.ids.eq(*padding_id).unsqueeze(1), 0);
  if (lookup.own_ids) out_grad.masked_fill_(lookup.is_elsewhere(), 0);
  scatter_add_rows(out_grad, lookup.rows(), weight_grad);
}

}  // namespace drover::ops
