#include "model/layers/head_norm.h"

namespace drover::model {

HeadNorm::HeadNorm(const Scope& scope, const NormSpec& spec, const params::Dimension& heads, bool spans_heads,
                   const RopeSpec* rope)
    : norm_(scope, spec, spans_heads ? heads.size : heads.heads.dim),
      heads_(heads),
      own_(scope.local(heads)),
      spans_heads_(spans_heads),
      rope_(rope) {}

// Several ranks may have one KV head, which must count once.
bool HeadNorm::leads_replicas(const ForwardContext& context) const {
  const comm::Group& group = context.ranks.tensor;
  return group.leads() || heads_.part(group.size(), group.rank() - 1).first != own_.first;
}

// With zeros for the other ranks' heads.
at::Tensor HeadNorm::padded(const at::Tensor& x) const {
  at::Tensor all = x.new_zeros({x.size(0), heads_.size}, at::kFloat);
  own(all).copy_(x);
  return all;
}

at::Tensor HeadNorm::of_all_ranks(const ForwardContext& context, const at::Tensor& x) const {
  const at::Tensor all = padded(x);
  return context.all_reduced(leads_replicas(context) ? all : all.zero_());
}

void HeadNorm::forward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out) const {
  if (is_fused_with_rope()) return norm_.forward(context, x, rope_table(context, *rope_), out);
  if (spans_ranks()) {
    out.copy_(own(norm_.forward(context, of_all_ranks(context, x))));
  } else {
    norm_.forward(context, x, out);
  }
  if (rope_ != nullptr) rotate_heads(context, *rope_, out, heads_.heads.dim, false);
}

void HeadNorm::backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& gradient) const {
  if (is_fused_with_rope()) return norm_.backward(context, x, rope_table(context, *rope_), gradient);
  if (rope_ != nullptr) rotate_heads(context, *rope_, gradient, heads_.heads.dim, true);
  if (!spans_ranks()) return norm_.backward(context, x, gradient, gradient, false);
  const at::Tensor part = padded(gradient);
  norm_.backward(context, of_all_ranks(context, x), part, part, false);
  gradient.copy_(own(context.all_reduced(part)));
  if (!leads_replicas(context)) gradient.zero_();
}

}  // namespace drover::model
