#include "model/layers/attention_core.h"

#include "model/layers/decode_cache.h"

namespace drover::model {
namespace {

ops::QueryKeyValue with_kv_apart(const at::Tensor& q, const at::Tensor& kv) {
  return {q, kv.slice(1, 0, kv.size(1) / 2), kv.slice(1, kv.size(1) / 2)};
}

}  // namespace

AttentionCore::AttentionCore(const Scope& scope, const Options& options, const params::Dimension& heads)
    : options_(options), dropout_(scope.full_name("attention"), options.dropout) {
  dropout_.first_head = scope.local(heads).first;
  if (options.sinks_name.empty()) return;
  sinks_ = scope.parameter({.name = options.sinks_name,
                            .shape = {heads.size},
                            .initialiser = scope.linears().initialiser,
                            .row_parts = {heads}});
}

ops::Attention AttentionCore::operands(const ForwardContext& context, const at::Tensor& q, const at::Tensor& kv) const {
  const ops::QueryKeyValue all = with_kv_apart(q, kv);
  const LooksAhead ahead = options_.looks_ahead;
  return {all.q,
          all.k,
          all.v,
          options_.head_dim,
          options_.scale,
          options_.window,
          context.document_starts,
          context.dropout(dropout_),
          options_.soft_cap,
          sinks_ ? context.weights.weight(*sinks_) : at::Tensor(),
          {ahead == LooksAhead::always, ahead != LooksAhead::never ? context.image_spans : std::span<const Range>(),
           ahead == LooksAhead::within_image_beyond_window}};
}

Attended AttentionCore::forward(const ForwardContext& context, const at::Tensor& q, const at::Tensor& kv) const {
  const ops::Operations& ops = context.ops;
  if (const SharedPrefixes& prefixes = context.prefixes; prefixes.are_used()) {
    const Attended all =
        attend(context, operands(context, ops.gather_rows(q, prefixes.expand), ops.gather_rows(kv, prefixes.expand)));
    return {ops.gather_rows(all.out, prefixes.distinct), all.log_sum_exp};
  }
  if (context.cache != nullptr) {
    const at::Tensor& cached = context.cache->append(options_.cache_key != nullptr ? options_.cache_key : this, kv);
    if (context.cache->continues()) {
      const at::Tensor out = context.empty(q, q.size(1));
      ops.attend_to_cache(operands(context, q, cached), context.cache->past(), out);
      return {out};
    }
  }
  return attend(context, operands(context, q, kv));
}

// A shared token's output is used only where it first stands, but its key and value serve every document.
void AttentionCore::backward(const ForwardContext& context, const at::Tensor& q, const at::Tensor& kv,
                             const Attended& attended, const at::Tensor& out_grad, const at::Tensor& q_grad,
                             const at::Tensor& kv_grad) const {
  const at::Tensor sinks_grad = sinks_ ? context.weights.gradient(*sinks_) : at::Tensor();
  const SharedPrefixes& prefixes = context.prefixes;
  if (!prefixes.are_used())
    return attend_backward(context, operands(context, q, kv), attended, out_grad, with_kv_apart(q_grad, kv_grad),
                           sinks_grad);
  const ops::Operations& ops = context.ops;
  const auto expanded = [&](const at::Tensor& x) { return ops.gather_rows(x, prefixes.expand); };
  const at::Tensor all_q_grad = context.empty(prefixes.expand, q.size(1));
  const at::Tensor all_kv_grad = context.empty(prefixes.expand, kv.size(1));
  const at::Tensor all_out_grad = context.empty(prefixes.expand, q.size(1)).zero_();
  ops.scatter_rows(out_grad, prefixes.distinct, all_out_grad);
  attend_backward(context, operands(context, expanded(q), expanded(kv)), {expanded(attended.out), attended.log_sum_exp},
                  all_out_grad, with_kv_apart(all_q_grad, all_kv_grad), sinks_grad);
  ops.scatter_add_rows(all_q_grad, prefixes.expand, q_grad.zero_());
  ops.scatter_add_rows(all_kv_grad, prefixes.expand, kv_grad.zero_());
}

}  // namespace drover::model
