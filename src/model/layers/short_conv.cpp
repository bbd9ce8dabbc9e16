#include "model/layers/short_conv.h"

#include "model/layers/decode_cache.h"
#include "model/layers/linear.h"

namespace drover::model {
namespace {

// Channels do not mix between the two projections, so tensor-parallel ranks divide them.
class ShortConv final : public Layer {
 public:
  ShortConv(const Scope& scope, const ShortConvSpec& spec, const params::Dimension& channels)
      : kernel_size_(spec.kernel_size),
        input_(scope, {{"in_proj"}, {channels, channels, channels}, scope.hidden(), spec.bias}),
        weight_(scope.parameter({.name = "conv.weight",
                                 .shape = {channels.size, 1, spec.kernel_size},
                                 .initialiser = scope.linears().initialiser,
                                 .policy = {.decays = true},
                                 .row_parts = {channels}})),
        output_(scope, {{"out_proj"}, {scope.hidden()}, channels, spec.bias}) {
    if (spec.bias) bias_ = scope.parameter({.name = "conv.bias", .shape = {channels.size}, .row_parts = {channels}});
  }

  // Saves only in_proj's result.
  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const at::Tensor projected = input_.forward(context, x);
    saved.push(projected);
    const Parts parts(projected);
    at::Tensor mixed = context.ops.multiply(parts.b, parts.x);
    mixed = context.cache != nullptr ? convolve_with_cache(context, mixed)
                                     : convolve(context, mixed, context.document_starts);
    context.ops.scale(mixed, parts.c);
    return output_.forward(context, mixed);
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    const at::Tensor projected = saved.pop();
    overwrite_with_gradient(context, Parts(projected), out_grad);
    return input_.backward(context, x, projected);
  }

 private:
  // Each is [tokens, channels].
  struct Parts {
    explicit Parts(const at::Tensor& projected) : Parts(projected, projected.size(1) / 3) {}
    Parts(const at::Tensor& all, int64_t size)
        : b(all.narrow(1, 0, size)), c(all.narrow(1, size, size)), x(all.narrow(1, 2 * size, size)) {}

    at::Tensor b, c, x;
  };

  at::Tensor convolve(const ForwardContext& context, const at::Tensor& x, std::span<const int32_t> starts) const {
    return context.ops.causal_conv_forward(x, starts, context.weights.weight(weight_),
                                           bias_ ? context.weights.weight(*bias_) : at::Tensor());
  }

  // A sequence's state is the convolution's last kernel_size inputs, with zeros before the document's start.
  at::Tensor convolve_with_cache(const ForwardContext& context, const at::Tensor& x) const {
    const int64_t documents = std::ssize(context.document_starts) - 1, channels = x.size(1);
    if (!context.cache->continues()) {
      std::vector<int64_t> last_rows;
      for (int64_t document = 0; document < documents; ++document) {
        const int64_t start = context.document_starts[document], end = context.document_starts[document + 1];
        for (int64_t row = end - kernel_size_; row < end; ++row) last_rows.push_back(row < start ? -1 : row);
      }
      context.cache->set_state(this,
                               context.ops.gather_rows_or_zeros(x, context.upload(last_rows)).view({documents, -1}));
      return convolve(context, x, context.document_starts);
    }
    const at::Tensor state = x.new_empty({documents, kernel_size_ * channels});
    state.slice(1, 0, -channels).copy_(context.cache->state(this).slice(1, channels));
    state.slice(1, -channels).copy_(x);
    context.cache->set_state(this, state);
    std::vector<int32_t> starts;
    for (int64_t document = 0; document <= documents; ++document)
      starts.push_back(static_cast<int32_t>(document * kernel_size_));
    return convolve(context, state.view({-1, channels}), starts).view({documents, -1}).slice(1, -channels);
  }

  void overwrite_with_gradient(const ForwardContext& context, const Parts& parts, const at::Tensor& out_grad) const {
    const ops::Operations& ops = context.ops;
    const at::Tensor gated = ops.multiply(parts.b, parts.x);
    at::Tensor convolved = convolve(context, gated, context.document_starts);
    const at::Tensor gradient = output_.backward(context, ops.multiply(convolved, parts.c), out_grad);
    ops.scale(convolved, gradient);  // The gradient of C.
    ops.scale(gradient, parts.c);    // That of the convolution's result.
    parts.c.copy_(std::exchange(convolved, {}));
    const at::Tensor gated_grad = ops.causal_conv_backward(
        gated, context.document_starts, context.weights.weight(weight_), gradient, context.weights.gradient(weight_),
        bias_ ? context.weights.gradient(*bias_) : at::Tensor());
    const at::Tensor b_grad = ops.multiply(gated_grad, parts.x);
    parts.x.copy_(ops.multiply(gated_grad, parts.b));
    parts.b.copy_(b_grad);
  }

  int64_t kernel_size_;
  Linear input_;
  params::ParameterId weight_;
  std::optional<params::ParameterId> bias_;
  Linear output_;
};

}  // namespace

std::unique_ptr<Layer> ShortConvSpec::build(const Scope& scope) const {
  return std::make_unique<ShortConv>(scope.in_module("conv"), *this, params::Dimension::divided(scope.hidden_size()));
}

}  // namespace drover::model
