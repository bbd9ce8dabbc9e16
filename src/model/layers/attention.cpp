#include "model/layers/attention.h"

#include "model/layers/attention_core.h"
#include "model/layers/clipped_linear.h"
#include "model/layers/gate.h"
#include "model/layers/head_norm.h"
#include "model/layers/linear.h"

namespace drover::model {
namespace {

// A tower's heads are seldom grouped. They then split as queries do, and leave the text model free to replicate its KV
// heads.
params::Dimension keys_of(const AttentionSpec& spec) {
  const bool are_like_queries = spec.looks_ahead == LooksAhead::always && spec.heads.kv == spec.heads.query;
  return (are_like_queries ? params::Dimension::queries : params::Dimension::keys)(spec.heads);
}

// Its result is [q, gate, k, v], without the parts that the spec leaves out.
LinearSpec qkv_of(const Scope& scope, const AttentionSpec& spec) {
  const params::Dimension queries = params::Dimension::queries(spec.heads), keys = keys_of(spec);
  LinearSpec qkv{.names = spec.qkv_names,
                 .outputs = {queries, keys, keys},
                 .input = scope.hidden(),
                 .bias = spec.qkv_bias,
                 .row_groups = spec.heads_grouped_in_files ? spec.heads.kv : 1};
  if (spec.reads_shared_kv || spec.values_are_keys) {
    qkv.outputs.resize(spec.reads_shared_kv ? 1 : 2);
    qkv.names.resize(qkv.outputs.size());
  }
  if (spec.has_output_gate) qkv.outputs.insert(qkv.outputs.begin(), queries);
  if (spec.has_output_gate && qkv.names.size() < qkv.outputs.size()) {
    qkv.outputs_per_name = {2, 1, 1};
    qkv.row_groups = spec.heads.query;
  }
  return qkv;
}

class Attention final : public Layer {
 public:
  Attention(const Scope& scope, const AttentionSpec& spec, const params::Dimension& queries,
            const params::Dimension& keys)
      : spec_(spec),
        q_size_(scope.local(queries).count),
        kv_size_(scope.local(keys).count),
        qkv_(scope, qkv_of(scope, spec)),
        q_norm_(head_norm(scope, spec.q_norm, queries)),
        k_norm_(head_norm(scope, spec.reads_shared_kv ? std::nullopt : spec.k_norm, keys)),
        v_norm_(scope, spec.v_norm.value_or(NormSpec::identity("")), spec.heads.dim),
        output_(scope, {{spec.output_name},
                        {scope.hidden()},
                        queries,
                        spec.output_bias,
                        spec.output_initialiser,
                        spec.output_scale}),
        core_(scope,
              {spec.heads.dim, spec.scale, spec.window, spec.soft_cap, spec.dropout, spec.sinks_name,
               spec.shared_kv.get(), spec.looks_ahead},
              params::Dimension::queries({spec.heads.query, spec.heads.kv, 1})) {}

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const at::Tensor projected = qkv_.forward(context, x);
    if (rotates_projection()) rotate(context, projected, false);
    const at::Tensor q = queries(context, projected);
    const at::Tensor kv = spec_.reads_shared_kv ? read_shared(context) : keys_and_values(context, projected);
    if (spec_.shared_kv && !spec_.reads_shared_kv) write_shared(context, kv);
    const Attended attended = core_.forward(context, q, kv);
    if (spec_.reads_shared_kv) saved.push(kv);
    for (const at::Tensor& tensor : {projected, attended.log_sum_exp, attended.out}) saved.push(tensor);
    return output_.forward(context, with_gate(context, projected, attended.out));
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    const Attended attended{saved.pop(), saved.pop()};
    const at::Tensor projected = saved.pop();
    const at::Tensor q = queries(context, projected);
    const at::Tensor kv = spec_.reads_shared_kv ? saved.pop() : keys_and_values(context, projected);

    const at::Tensor gradient = context.empty(x, projected.size(1));
    const bool has_both = !spec_.reads_shared_kv && !spec_.values_are_keys;
    const at::Tensor kv_grad = has_both ? kv_of(gradient) : context.empty(x, 2 * kv_size_);
    {
      at::Tensor attended_grad = output_.backward(context, with_gate(context, projected, attended.out), out_grad);
      if (spec_.has_output_gate)
        attended_grad =
            gated_backward(context, attended.out, gate_of(projected), sigmoid, attended_grad, gate_of(gradient));
      core_.backward(context, q, kv, attended, attended_grad, q_of(gradient), kv_grad);
    }
    if (spec_.shared_kv) {
      const at::Tensor shared = context.named->gradients.at(spec_.shared_kv->name).narrow(1, 0, 2 * kv_size_);
      spec_.reads_shared_kv ? context.ops.add(kv_grad, shared) : context.ops.add(shared, kv_grad);
    }
    if (q_norm_) norms_backward(context, projected, kv_grad, gradient);
    if (rotates_projection()) rotate(context, gradient, true);
    return qkv_.backward(context, x, gradient);
  }

 private:
  static constexpr kernels::Activation sigmoid = kernels::Activation::sigmoid;

  std::optional<HeadNorm> head_norm(const Scope& scope, const std::optional<NormSpec>& norm,
                                    const params::Dimension& heads) const {
    if (!norm) return std::nullopt;
    return HeadNorm(scope, *norm, heads, spec_.qk_norm_spans_heads,
                    spec_.qk_norms_follow_rope ? nullptr : spec_.rope.get());
  }

  // Of the projection, or of its gradient.
  at::Tensor q_of(const at::Tensor& all) const { return all.narrow(1, 0, q_size_); }
  at::Tensor gate_of(const at::Tensor& all) const { return all.narrow(1, q_size_, q_size_); }
  at::Tensor kv_of(const at::Tensor& all) const { return all.slice(1, (spec_.has_output_gate ? 2 : 1) * q_size_); }
  // Both are the same where the values are the keys.
  at::Tensor k_of(const at::Tensor& kv) const { return kv.narrow(1, 0, kv_size_); }
  at::Tensor v_of(const at::Tensor& kv) const { return kv.slice(1, -kv_size_); }

  // The projection is rotated in place unless norms come first, whose backward pass needs their input.
  bool rotates_projection() const { return !q_norm_ || spec_.qk_norms_follow_rope; }
  void rotate(const ForwardContext& context, const at::Tensor& all, bool inverse) const {
    if (!spec_.rope) return;
    rotate_heads(context, *spec_.rope, all.narrow(1, 0, q_size_ + kv_size_), spec_.heads.dim, inverse);
    scale_queries(context, *spec_.rope, q_of(all));
  }

  at::Tensor queries(const ForwardContext& context, const at::Tensor& projected) const {
    if (!q_norm_) return q_of(projected);
    at::Tensor q = context.empty(projected, q_size_);
    q_norm_->forward(context, q_of(projected), q);
    if (spec_.rope) scale_queries(context, *spec_.rope, q);
    return q;
  }

  at::Tensor keys_and_values(const ForwardContext& context, const at::Tensor& projected) const {
    if (!k_norm_) return kv_of(projected);
    at::Tensor kv = context.empty(projected, 2 * kv_size_);
    k_norm_->forward(context, k_of(kv_of(projected)), k_of(kv));
    v_norm_.forward(context, v_of(kv_of(projected)), v_of(kv));
    return kv;
  }

  void norms_backward(const ForwardContext& context, const at::Tensor& projected, const at::Tensor& kv_grad,
                      const at::Tensor& gradient) const {
    if (spec_.rope) scale_queries(context, *spec_.rope, q_of(gradient));
    q_norm_->backward(context, q_of(projected), q_of(gradient));
    if (!k_norm_) return;
    k_norm_->backward(context, k_of(kv_of(projected)), k_of(kv_grad));
    if (spec_.v_norm) v_norm_.backward(context, v_of(kv_of(projected)), v_of(kv_grad), v_of(kv_grad), false);
    if (spec_.values_are_keys) context.ops.dropout_add(v_of(kv_grad), k_of(kv_grad), {}, kv_of(gradient));
  }

  // A tensor-parallel rank uses the first columns of the shared tensor for its own heads.
  at::Tensor read_shared(const ForwardContext& context) const {
    const at::Tensor& all = context.named->values.at(spec_.shared_kv->name);
    return context.empty(all, 2 * kv_size_).copy_(all.narrow(1, 0, 2 * kv_size_));
  }

  void write_shared(const ForwardContext& context, const at::Tensor& kv) const {
    at::Tensor& all = context.named->values.at(spec_.shared_kv->name);
    all = all.new_zeros(all.sizes());
    all.narrow(1, 0, 2 * kv_size_).copy_(kv);
  }

  at::Tensor with_gate(const ForwardContext& context, const at::Tensor& projected, const at::Tensor& attended) const {
    return spec_.has_output_gate ? gated(context, attended, gate_of(projected), sigmoid) : attended;
  }

  AttentionSpec spec_;
  int64_t q_size_;  // Of this rank's heads.
  int64_t kv_size_;
  ClippedLinear qkv_;
  std::optional<HeadNorm> q_norm_;
  std::optional<HeadNorm> k_norm_;
  Norm v_norm_;
  ClippedLinear output_;
  AttentionCore core_;
};

}  // namespace

std::unique_ptr<Layer> AttentionSpec::build(const Scope& scope) const {
  return std::make_unique<Attention>(scope, *this, params::Dimension::queries(heads), keys_of(*this));
}

// LongRoPE's frequencies depend on where a document ends, so two documents may rotate one prompt differently.
Capabilities AttentionSpec::capabilities() const {
  const int64_t long_from = rope ? rope->long_from : 0;
  return {.shared_prefixes = long_from == 0, .context_parallel = true, .cache_expires_at = long_from};
}

std::vector<NamedTensorSpec> AttentionSpec::named_tensors() const {
  if (!shared_kv) return {};
  return {{.name = shared_kv->name, .columns = 2 * heads.kv * heads.dim}};
}

}  // namespace drover::model
