#include "model/layers/attention.h"

#include "model/layers/context_parallel.h"
#include "model/layers/decode_cache.h"
#include "model/layers/linear.h"

namespace drover::model {
namespace {

class Attention final : public Layer {
 public:
  Attention(const Scope& scope, const AttentionSpec& spec, const params::Dimension& queries,
            const params::Dimension& keys)
      : spec_(spec),
        q_size_(scope.local(queries).count),
        kv_size_(scope.local(keys).count),
        qkv_(scope, {.names = spec.qkv_names,
                     .outputs = {queries, keys, keys},
                     .input = scope.hidden(),
                     .bias = spec.qkv_bias,
                     .row_groups = spec.heads_grouped_in_files ? spec.heads.kv : 1}),
        q_norm_(head_norm(scope, spec.q_norm)),
        k_norm_(head_norm(scope, spec.k_norm)),
        output_(scope, {{spec.output_name},
                        {scope.hidden()},
                        queries,
                        spec.output_bias,
                        spec.output_initialiser,
                        spec.output_scale}),
        dropout_(scope.full_name("attention"), spec.dropout) {
    dropout_.first_head = scope.local(queries).first / spec.heads.dim;
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const at::Tensor projected = qkv_.forward(context, x);  // [tokens, q + k + v]
    const at::Tensor qkv = normalise_and_rotate(context, projected);
    const auto [attended, log_sum_exp] = attend_all(context, qkv);
    saved.push(projected);
    saved.push(log_sum_exp);
    saved.push(attended);
    return output_.forward(context, attended);
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    const at::Tensor attended = saved.pop();
    const at::Tensor log_sum_exp = saved.pop();
    const at::Tensor projected = saved.pop();
    const at::Tensor qkv = q_norm_ ? normalise_and_rotate(context, projected) : projected;

    const at::Tensor qkv_grad = context.empty(qkv, qkv.size(1));
    attend_all_backward(context, qkv, {attended, log_sum_exp}, output_.backward(context, attended, out_grad), qkv_grad);
    if (q_norm_) {
      const ops::QueryKeyValue inputs = split(projected), gradients = split(qkv_grad);
      q_norm_->backward(context, inputs.q, rope(context), gradients.q);
      k_norm_->backward(context, inputs.k, rope(context), gradients.k);
    } else {
      rotate(context, qkv_grad, true);
    }
    return qkv_.backward(context, x, qkv_grad);
  }

 private:
  std::optional<Norm> head_norm(const Scope& scope, const std::optional<NormSpec>& norm) const {
    return norm ? std::optional(Norm(scope, *norm, spec_.heads.dim)) : std::nullopt;
  }

  ops::QueryKeyValue split(const at::Tensor& qkv) const {
    return {qkv.narrow(1, 0, q_size_), qkv.narrow(1, q_size_, kv_size_), qkv.narrow(1, q_size_ + kv_size_, kv_size_)};
  }

  ops::Attention operands(const ForwardContext& context, const at::Tensor& qkv) const {
    return operands(context, split(qkv));
  }
  ops::Attention operands(const ForwardContext& context, const ops::QueryKeyValue& parts) const {
    const auto& [q, k, v] = parts;
    return {q,
            k,
            v,
            spec_.heads.dim,
            spec_.scale,
            spec_.window,
            context.document_starts,
            context.dropout(dropout_),
            spec_.soft_cap};
  }

  const ops::RopeTable& rope(const ForwardContext& context) const {
    static const ops::RopeTable none;
    return spec_.rope ? rope_table(context, *spec_.rope) : none;
  }

  void rotate(const ForwardContext& context, const at::Tensor& qkv, bool inverse) const {
    if (const auto& [cos, sin] = rope(context); cos.defined())
      context.ops.rotary(qkv.narrow(1, 0, q_size_ + kv_size_), spec_.heads.dim, cos, sin, inverse);
  }

  // The norms' backward pass needs their input, so with them `projected` is left as it is. Otherwise it is the result.
  at::Tensor normalise_and_rotate(const ForwardContext& context, const at::Tensor& projected) const {
    if (!q_norm_) {
      rotate(context, projected, false);
      return projected;
    }
    at::Tensor qkv = context.empty(projected, projected.size(1));
    const ops::QueryKeyValue from = split(projected);
    q_norm_->forward(context, from.q, rope(context), split(qkv).q);
    k_norm_->forward(context, from.k, rope(context), split(qkv).k);
    split(qkv).v.copy_(from.v);
    return qkv;
  }

  Attended attend_all(const ForwardContext& context, const at::Tensor& qkv) const {
    const SharedPrefixes& prefixes = context.prefixes;
    if (prefixes.are_used()) {
      const auto [all, log_sum_exp] = attend(context, operands(context, context.ops.gather_rows(qkv, prefixes.expand)));
      return {context.ops.gather_rows(all, prefixes.distinct), log_sum_exp};
    }
    if (context.cache != nullptr) {
      const at::Tensor& kv_cache = context.cache->append(this, qkv.slice(1, q_size_));
      if (context.cache->continues()) {
        const ops::QueryKeyValue seen{qkv.slice(1, 0, q_size_), kv_cache.slice(1, 0, kv_size_),
                                      kv_cache.slice(1, kv_size_)};
        const at::Tensor out = context.empty(qkv, q_size_);
        context.ops.attend_to_cache(operands(context, seen), context.cache->past(), out);
        return {out};
      }
    }
    return attend(context, operands(context, qkv));
  }

  // A shared token's output is used only where it first stands, but its key and value serve every document.
  void attend_all_backward(const ForwardContext& context, const at::Tensor& qkv, const Attended& attended,
                           const at::Tensor& out_grad, const at::Tensor& qkv_grad) const {
    const auto& [out, log_sum_exp] = attended;
    const SharedPrefixes& prefixes = context.prefixes;
    if (!prefixes.are_used())
      return attend_backward(context, operands(context, qkv), out, log_sum_exp, out_grad, split(qkv_grad));
    const ops::Operations& ops = context.ops;
    const at::Tensor all_qkv_grad = context.empty(prefixes.expand, qkv.size(1));
    const at::Tensor all_out_grad = context.empty(prefixes.expand, q_size_).zero_();
    ops.scatter_rows(out_grad, prefixes.distinct, all_out_grad);
    attend_backward(context, operands(context, ops.gather_rows(qkv, prefixes.expand)),
                    ops.gather_rows(out, prefixes.expand), log_sum_exp, all_out_grad, split(all_qkv_grad));
    ops.scatter_add_rows(all_qkv_grad, prefixes.expand, qkv_grad.zero_());
  }

  AttentionSpec spec_;
  int64_t q_size_;  // Of this rank's heads.
  int64_t kv_size_;
  Linear qkv_;
  std::optional<Norm> q_norm_;
  std::optional<Norm> k_norm_;
  Linear output_;
  DropoutSite dropout_;
};

}  // namespace

std::unique_ptr<Layer> AttentionSpec::build(const Scope& scope) const {
  return std::make_unique<Attention>(scope, *this, params::Dimension::queries(heads), params::Dimension::keys(heads));
}

// LongRoPE's frequencies depend on where a document ends, so two documents may rotate one prompt differently.
Capabilities AttentionSpec::capabilities() const {
  const int64_t long_from = rope ? rope->long_from : 0;
  return {.shared_prefixes = long_from == 0, .context_parallel = true, .cache_expires_at = long_from};
}

}  // namespace drover::model
