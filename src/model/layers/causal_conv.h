// A depthwise convolution over a document's tokens, with its parameters and its state in generation.
#pragma once

#include "model/layers/scope.h"
#include "model/layers/whole_documents.h"

namespace drover::model {

class CausalConv {
 public:
  // `parts` are the channels, in runs that are each convolved by a call of their own.
  CausalConv(const Scope& scope, const std::vector<params::Dimension>& parts, int64_t kernel_size, bool bias);

  // `x` has entered `documents`.
  at::Tensor forward(const ForwardContext& context, const WholeDocuments& documents, size_t part,
                     const at::Tensor& x) const;
  at::Tensor backward(const ForwardContext& context, const WholeDocuments& documents, size_t part, const at::Tensor& x,
                      const at::Tensor& out_grad) const;

 private:
  at::Tensor rows_of(const WholeDocuments& documents, size_t part, const at::Tensor& all) const;
  at::Tensor with_history(const ForwardContext& context, const void* key, const at::Tensor& x) const;
  void keep_last_inputs(const ForwardContext& context, const void* key, const at::Tensor& x) const;

  int64_t kernel_size_;
  std::vector<Range> parts_;  // Among this tensor-parallel rank's channels.
  params::ParameterId weight_;
  std::optional<params::ParameterId> bias_;
};

}  // namespace drover::model
