#include "model/layers/causal_conv.h"

#include "model/layers/decode_cache.h"

namespace drover::model {

CausalConv::CausalConv(const Scope& scope, const std::vector<params::Dimension>& parts, int64_t kernel_size, bool bias)
    : kernel_size_(kernel_size) {
  int64_t channels = 0;
  for (const params::Dimension& part : parts) {
    parts_.push_back({parts_.empty() ? 0 : parts_.back().end(), scope.local(part).count});
    channels += part.size;
  }
  const bool is_split = parts.front().is_split();
  const std::vector<params::Dimension> row_parts = is_split ? parts : std::vector<params::Dimension>();
  weight_ = scope.parameter({.name = "weight",
                             .shape = {channels, 1, kernel_size},
                             .initialiser = scope.linears().initialiser,
                             .policy = {.decays = true},
                             .row_parts = row_parts,
                             .has_partial_gradient = !is_split});
  if (bias)
    bias_ = scope.parameter(
        {.name = "bias", .shape = {channels}, .row_parts = row_parts, .has_partial_gradient = !is_split});
}

at::Tensor CausalConv::rows_of(const WholeDocuments& documents, size_t part, const at::Tensor& all) const {
  return all.defined() ? documents.own(all.narrow(0, parts_[part].first, parts_[part].count)) : all;
}

// A sequence's state is its last kernel_size inputs, with zeros before the document's start.
void CausalConv::keep_last_inputs(const ForwardContext& context, const void* key, const at::Tensor& x) const {
  const int64_t documents = std::ssize(context.document_starts) - 1;
  std::vector<int64_t> last_rows;
  for (int64_t document = 0; document < documents; ++document) {
    const int64_t start = context.document_starts[document], end = context.document_starts[document + 1];
    for (int64_t row = end - kernel_size_; row < end; ++row) last_rows.push_back(row < start ? -1 : row);
  }
  context.cache->set_state(key, context.ops.gather_rows_or_zeros(x, context.upload(last_rows)).view({documents, -1}));
}

// kernel_size rows for each sequence, of which its new token is the last.
at::Tensor CausalConv::with_history(const ForwardContext& context, const void* key, const at::Tensor& x) const {
  const int64_t channels = x.size(1);
  const at::Tensor state = x.new_empty({x.size(0), kernel_size_ * channels});
  state.slice(1, 0, -channels).copy_(context.cache->state(key).slice(1, channels));
  state.slice(1, -channels).copy_(x);
  context.cache->set_state(key, state);
  return state.view({-1, channels});
}

at::Tensor CausalConv::forward(const ForwardContext& context, const WholeDocuments& documents, size_t part,
                               const at::Tensor& x) const {
  const at::Tensor weight = rows_of(documents, part, context.weights.weight(weight_));
  const at::Tensor bias = bias_ ? rows_of(documents, part, context.weights.weight(*bias_)) : at::Tensor();
  if (context.cache == nullptr || !context.cache->continues()) {
    if (context.cache != nullptr) keep_last_inputs(context, &parts_[part], x);
    return context.ops.causal_conv_forward(x, context.document_starts, weight, bias);
  }
  std::vector<int32_t> starts;
  for (int64_t sequence = 0; sequence <= x.size(0); ++sequence)
    starts.push_back(static_cast<int32_t>(sequence * kernel_size_));
  return context.ops.causal_conv_forward(with_history(context, &parts_[part], x), starts, weight, bias)
      .view({x.size(0), -1})
      .slice(1, -x.size(1));
}

at::Tensor CausalConv::backward(const ForwardContext& context, const WholeDocuments& documents, size_t part,
                                const at::Tensor& x, const at::Tensor& out_grad) const {
  const params::Weights& weights = context.weights;
  return context.ops.causal_conv_backward(x, context.document_starts, rows_of(documents, part, weights.weight(weight_)),
                                          out_grad, rows_of(documents, part, weights.gradient(weight_)),
                                          bias_ ? rows_of(documents, part, weights.gradient(*bias_)) : at::Tensor());
}

}  // namespace drover::model
