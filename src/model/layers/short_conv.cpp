#include "model/layers/short_conv.h"

#include "model/layers/causal_conv.h"
#include "model/layers/linear.h"

namespace drover::model {
namespace {

// Channels do not mix between the two projections, so tensor-parallel ranks divide them.
class ShortConv final : public Layer {
 public:
  ShortConv(const Scope& scope, const ShortConvSpec& spec, const params::Dimension& channels)
      : input_(scope, {{"in_proj"}, {channels, channels, channels}, scope.hidden(), spec.bias}),
        conv_(scope.in_module("conv"), {channels}, spec.kernel_size, spec.bias),
        output_(scope, {{"out_proj"}, {scope.hidden()}, channels, spec.bias}) {}

  // Saves only in_proj's result.
  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const at::Tensor projected = input_.forward(context, x);
    saved.push(projected);
    const Parts parts(projected);
    const WholeDocuments documents(context, parts.x.size(1));
    at::Tensor mixed = documents.enter(context.ops.multiply(parts.b, parts.x));
    mixed = documents.leave(conv_.forward(context, documents, 0, mixed), parts.x.size(1));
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

  void overwrite_with_gradient(const ForwardContext& context, const Parts& parts, const at::Tensor& out_grad) const {
    const ops::Operations& ops = context.ops;
    const WholeDocuments documents(context, parts.x.size(1));
    const at::Tensor gated = documents.enter(ops.multiply(parts.b, parts.x));
    at::Tensor convolved = documents.leave(conv_.forward(context, documents, 0, gated), parts.x.size(1));
    const at::Tensor gradient = output_.backward(context, ops.multiply(convolved, parts.c), out_grad);
    ops.scale(convolved, gradient);  // The gradient of C.
    ops.scale(gradient, parts.c);    // That of the convolution's result,
    parts.c.copy_(std::exchange(convolved, {}));
    documents.enter_backward(conv_.backward(context, documents, 0, gated, documents.leave_backward(gradient)),
                             gradient);
    const at::Tensor b_grad = ops.multiply(gradient, parts.x);  // and by now that of its input.
    parts.x.copy_(ops.multiply(gradient, parts.b));
    parts.b.copy_(b_grad);
  }

  Linear input_;
  CausalConv conv_;
  Linear output_;
};

}  // namespace

std::unique_ptr<Layer> ShortConvSpec::build(const Scope& scope) const {
  return std::make_unique<ShortConv>(scope.in_module("conv"), *this, params::Dimension::divided(scope.hidden_size()));
}

}  // namespace drover::model
