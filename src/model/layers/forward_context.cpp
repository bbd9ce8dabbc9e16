#include "model/layers/forward_context.h"

namespace drover::model {
namespace {

comm::Group::Parts rows_of_ranks(const at::Tensor& all, const comm::Group& group) {
  comm::Group::Parts parts;
  for (int64_t rank = 0; rank < group.size(); ++rank) {
    const Range rows = even_split(all.size(0), group.size(), rank);
    parts.push_back({all.narrow(0, rows.first, rows.count)});
  }
  return parts;
}

}  // namespace

at::Tensor ForwardContext::all_reduced(const at::Tensor& part) const {
  if (ranks.tensor.size() == 1) return part;
  at::Tensor sum = part.to(ranks.tensor.sum_type());
  ranks.tensor.all_reduce({sum}).wait();
  return sum;
}

at::Tensor ForwardContext::of_tensor_ranks(const at::Tensor& own) const {
  if (ranks.tensor.size() == 1) return own.unsqueeze(0);
  std::vector<int64_t> shape = own.sizes().vec();
  shape.insert(shape.begin(), ranks.tensor.size());
  at::Tensor all = own.new_empty(shape);
  all[ranks.tensor.rank()].copy_(own);
  ranks.tensor.all_gather(rows_of_ranks(all, ranks.tensor)).wait();
  return all;
}

at::Tensor ForwardContext::all_gathered_rows(const at::Tensor& own) const {
  if (!splits_residual) return own;
  at::Tensor all = own.new_empty({tokens.count, own.size(1)});
  const comm::Group::Parts parts = rows_of_ranks(all, ranks.tensor);
  parts[ranks.tensor.rank()].front().copy_(own);
  ranks.tensor.all_gather(parts).wait();
  return all;
}

at::Tensor ForwardContext::own_rows(const at::Tensor& all) const {
  return splits_residual && all.defined() ? all.narrow(0, residual_rows().first, residual_rows().count).clone() : all;
}

at::Tensor ForwardContext::reduced_to_own_rows(const at::Tensor& part) const {
  if (!splits_residual) return all_reduced(part);
  const at::Tensor sum = part.to(ranks.tensor.sum_type());
  const comm::Group::Parts parts = rows_of_ranks(sum, ranks.tensor);
  ranks.tensor.reduce_scatter(parts, parts[ranks.tensor.rank()]).wait();
  return own_rows(sum);
}

ops::Dropout ForwardContext::residual_dropout(const DropoutSite& site) const {
  ops::Dropout own = dropout(site);
  if (splits_residual && own.token_keys.defined())
    own.token_keys = own.token_keys.narrow(0, residual_rows().first, residual_rows().count);
  return own;
}

}  // namespace drover::model
