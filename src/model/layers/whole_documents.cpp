#include "model/layers/whole_documents.h"

namespace drover::model {

ColumnsOfRank WholeDocuments::columns_of(int64_t columns) const {
  return [this, width = columns / units_](int64_t rank) {
    const Range units = even_split(units_, context_.ranks.context.size(), rank);
    return Range{units.first * width, units.count * width};
  };
}

at::Tensor WholeDocuments::own(const at::Tensor& vector) const {
  return vector.defined() ? vector.narrow(0, own(vector.size(0)).first, own(vector.size(0)).count) : vector;
}

at::Tensor WholeDocuments::enter(const at::Tensor& x) const {
  if (context_.prefixes.are_used()) return context_.ops.gather_rows(x, context_.prefixes.expand);
  return is_split() ? to_own_columns(context_, x, columns_of(x.size(1))) : x;
}

at::Tensor WholeDocuments::leave(const at::Tensor& x, int64_t columns) const {
  if (context_.prefixes.are_used()) return context_.ops.gather_rows(x, context_.prefixes.distinct);
  if (!is_split()) return x;
  at::Tensor out = x.new_empty({context_.tokens.count, columns});
  to_own_tokens(context_, x, columns_of(columns), out);
  return out;
}

at::Tensor WholeDocuments::leave_backward(const at::Tensor& out_grad) const {
  if (!context_.prefixes.are_used()) return enter(out_grad);
  at::Tensor all = out_grad.new_zeros({context_.prefixes.expand.size(0), out_grad.size(1)});
  context_.ops.scatter_rows(out_grad, context_.prefixes.distinct, all);
  return all;
}

void WholeDocuments::enter_backward(const at::Tensor& gradient, const at::Tensor& x_grad) const {
  const at::Tensor converted = gradient.to(x_grad.scalar_type());
  if (context_.prefixes.are_used())
    return context_.ops.scatter_add_rows(converted, context_.prefixes.expand, x_grad.zero_());
  if (is_split()) return to_own_tokens(context_, converted, columns_of(x_grad.size(1)), x_grad);
  x_grad.copy_(converted);
}

}  // namespace drover::model
