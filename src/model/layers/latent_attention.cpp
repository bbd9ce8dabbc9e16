#include "model/layers/latent_attention.h"

#include "model/layers/attention_core.h"
#include "model/layers/linear.h"
#include "model/layers/norm.h"

namespace drover::model {
namespace {

// A linear layer down to a latent vector, a norm, and a linear layer up to the heads. The first may have more outputs.
class Bottleneck {
 public:
  Bottleneck(const Scope& scope, const std::string& name, const std::string& down_name, int64_t rank, int64_t more,
             const params::Dimension& outputs, bool bias)
      : rank_(rank),
        down_(scope, {{down_name}, {params::Dimension::whole(rank + more)}, scope.hidden(), bias}),
        norm_(scope, {.name = name + "_a_layernorm", .epsilon = LatentAttentionSpec::norm_epsilon}, rank),
        up_(scope, {{name + "_b_proj"}, {outputs}, params::Dimension::whole(rank)}) {}

  at::Tensor down(const ForwardContext& context, const at::Tensor& x) const { return down_.forward(context, x); }
  at::Tensor up(const ForwardContext& context, const at::Tensor& latent) const {
    return up_.forward(context, norm_.forward(context, latent.slice(1, 0, rank_)));
  }

  // The further outputs of `latent` must hold their gradient by now. It overwrites the rest.
  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& latent,
                      const at::Tensor& out_grad) const {
    const at::Tensor own = latent.slice(1, 0, rank_);
    const at::Tensor gradient = up_.backward(context, norm_.forward(context, own), out_grad);
    norm_.backward(context, own, gradient, gradient, false);
    own.copy_(gradient);
    return down_.backward(context, x, latent);
  }

 private:
  int64_t rank_;
  Linear down_;
  Norm norm_;
  Linear up_;
};

// The kernels take one head size, and rotate a head's start. So heads are laid out again: the rotary features first,
// and zeros up to the wider of a key and a value.
class LatentAttention final : public Layer {
 public:
  LatentAttention(const Scope& scope, const LatentAttentionSpec& spec)
      : spec_(spec),
        key_dim_(spec.plain_dim + spec.rotary_dim),
        head_dim_(std::max(key_dim_, spec.value_dim)),
        heads_(scope.local(by_heads(1)).count),
        kv_(scope, "kv", "kv_a_proj_with_mqa", spec.kv_rank, spec.rotary_dim, by_heads(spec.plain_dim + spec.value_dim),
            spec.bias),
        output_(scope, {{"o_proj"}, {scope.hidden()}, by_heads(spec.value_dim), spec.bias}),
        core_(scope, {.head_dim = head_dim_, .scale = spec.scale, .dropout = spec.dropout}, by_heads(1)) {
    if (spec.q_rank > 0) {
      latent_q_.emplace(scope, "q", "q_a_proj", spec.q_rank, 0, by_heads(key_dim_), spec.bias);
    } else {
      direct_q_.emplace(scope, LinearSpec{{"q_proj"}, {by_heads(key_dim_)}, scope.hidden()});
    }
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const at::Tensor latent_kv = kv_.down(context, x),
                     latent_q = latent_q_ ? latent_q_->down(context, x) : at::Tensor();
    const at::Tensor qkv = context.empty(x, 3 * heads_ * head_dim_).zero_();
    rotary_keys(qkv).copy_(latent_kv.slice(1, spec_.kv_rank).unsqueeze(1));
    {
      const at::Tensor q = latent_q_ ? latent_q_->up(context, latent_q) : direct_q_->forward(context, x);
      for (const auto& [own, theirs] : places(qkv, q, kv_.up(context, latent_kv))) own.copy_(theirs);
    }
    rotate(context, qkv, false);
    const Attended attended = core_.forward(context, q_of(qkv), kv_of(qkv));
    if (latent_q_) saved.push(latent_q);
    for (const at::Tensor& tensor : {latent_kv, qkv, attended.log_sum_exp, attended.out}) saved.push(tensor);
    return output_.forward(context, values_in(attended.out).flatten(1));
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    const at::Tensor qkv_grad = through_attention(context, out_grad, saved), latent_kv = saved.pop();
    rotate(context, qkv_grad, true);
    latent_kv.slice(1, spec_.kv_rank).copy_(context.ops.column_sums(rotary_keys(qkv_grad).transpose(0, 1)));
    const at::Tensor q_grad = context.empty(x, heads_ * key_dim_);
    const at::Tensor kv_grad = context.empty(x, heads_ * (spec_.plain_dim + spec_.value_dim));
    for (const auto& [own, theirs] : places(qkv_grad, q_grad, kv_grad)) theirs.copy_(own);
    at::Tensor x_grad = kv_.backward(context, x, latent_kv, kv_grad);
    context.ops.add(
        latent_q_ ? latent_q_->backward(context, x, saved.pop(), q_grad) : direct_q_->backward(context, x, q_grad),
        x_grad);
    return x_grad;
  }

 private:
  params::Dimension by_heads(int64_t width) const {
    return params::Dimension::in_units(spec_.heads * width, spec_.heads);
  }
  at::Tensor q_of(const at::Tensor& qkv) const { return qkv.slice(1, 0, heads_ * head_dim_); }
  at::Tensor kv_of(const at::Tensor& qkv) const { return qkv.slice(1, heads_ * head_dim_); }

  // [tokens, heads, count]
  at::Tensor features(const at::Tensor& x, int64_t first, int64_t count) const {
    return x.unflatten(1, {heads_, -1}).narrow(2, first, count);
  }
  at::Tensor part(const at::Tensor& qkv, int64_t index) const {
    return qkv.narrow(1, index * heads_ * head_dim_, heads_ * head_dim_);
  }
  at::Tensor rotary_keys(const at::Tensor& qkv) const { return features(part(qkv, 1), 0, spec_.rotary_dim); }
  at::Tensor values_in(const at::Tensor& x) const { return features(x, 0, spec_.value_dim); }

  // Views of `qkv`, each with the same features in the result of an upward projection.
  std::vector<std::pair<at::Tensor, at::Tensor>> places(const at::Tensor& qkv, const at::Tensor& q,
                                                        const at::Tensor& kv) const {
    const int64_t plain = spec_.plain_dim, rotary = spec_.rotary_dim;
    return {{features(part(qkv, 0), 0, rotary), features(q, plain, rotary)},
            {features(part(qkv, 0), rotary, plain), features(q, 0, plain)},
            {features(part(qkv, 1), rotary, plain), features(kv, 0, plain)},
            {values_in(part(qkv, 2)), features(kv, plain, spec_.value_dim)}};
  }

  void rotate(const ForwardContext& context, const at::Tensor& qkv, bool inverse) const {
    rotate_heads(context, *spec_.rope, qkv.slice(1, 0, 2 * heads_ * head_dim_), head_dim_, inverse);
    scale_queries(context, *spec_.rope, q_of(qkv));
  }

  at::Tensor through_attention(const ForwardContext& context, const at::Tensor& out_grad, SavedTensors& saved) const {
    const Attended attended{saved.pop(), saved.pop()};
    const at::Tensor qkv = saved.pop(), incoming = attended.out.new_zeros(attended.out.sizes());
    values_in(incoming).copy_(
        output_.backward(context, values_in(attended.out).flatten(1), out_grad).unflatten(1, {heads_, -1}));
    at::Tensor gradient = qkv.new_empty(qkv.sizes());
    core_.backward(context, q_of(qkv), kv_of(qkv), attended, incoming, q_of(gradient), kv_of(gradient));
    return gradient;
  }

  LatentAttentionSpec spec_;
  int64_t key_dim_, head_dim_;
  int64_t heads_;  // This rank's.
  Bottleneck kv_;
  Linear output_;
  AttentionCore core_;
  std::optional<Bottleneck> latent_q_;
  std::optional<Linear> direct_q_;
};

}  // namespace

std::unique_ptr<Layer> LatentAttentionSpec::build(const Scope& scope) const {
  return std::make_unique<LatentAttention>(scope.in_module("self_attn"), *this);
}

}  // namespace drover::model
