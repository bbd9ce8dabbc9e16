// Gives a layer that runs along a document all of its tokens. Shared prefixes are copied to each of their documents.
// Context-parallel ranks exchange tokens for columns. Otherwise nothing is copied.
#pragma once

#include "model/layers/all_to_all.h"

namespace drover::model {

class WholeDocuments {
 public:
  // The columns of every matrix are `units` equal parts, which do not mix. Keeps the reference.
  WholeDocuments(const ForwardContext& context, int64_t units) : context_(context), units_(units) {}

  // This rank's, of so many columns. There may be none.
  Range own(int64_t columns) const { return columns_of(columns)(context_.ranks.context.rank()); }
  // The same of a vector, which may be undefined.
  at::Tensor own(const at::Tensor& vector) const;

  at::Tensor enter(const at::Tensor& x) const;
  at::Tensor leave(const at::Tensor& x, int64_t columns) const;
  at::Tensor leave_backward(const at::Tensor& out_grad) const;
  void enter_backward(const at::Tensor& gradient, const at::Tensor& x_grad) const;

 private:
  bool is_split() const { return context_.ranks.context.size() > 1; }
  ColumnsOfRank columns_of(int64_t columns) const;

  const ForwardContext& context_;
  int64_t units_;
};

}  // namespace drover::model
