#include "model/layers/patch_layers.h"

#include "model/layers/linear.h"

namespace drover::model {
namespace {

at::Tensor in_compute_type(const ForwardContext& context, const at::Tensor& x) {
  return x.to(context.weights.compute_options());
}

class PatchConv final : public Layer {
 public:
  PatchConv(const Scope& scope, const PatchConvSpec& spec) : frames_(std::max<int64_t>(1, spec.frames)) {
    std::vector<int64_t> shape = {spec.outputs, data::Bitmap::channels, spec.patch_size, spec.patch_size};
    if (spec.frames > 0) shape.insert(shape.begin() + 2, spec.frames);
    weight_ = scope.parameter({.name = spec.name + ".weight",
                               .shape = shape,
                               .initialiser = scope.linears().initialiser,
                               .policy = params::Policy::matrix(),
                               .has_partial_gradient = true});
    bias_ = scope.parameter({.name = spec.name + ".bias", .shape = {spec.outputs}, .has_partial_gradient = true});
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& /*saved*/) const override {
    const at::Tensor weight = context.weights.weight(weight_).flatten(1);
    at::Tensor out = context.empty(x, weight.size(0));
    context.ops.matmul(by_channel(context, x), weight.t(), out, {.bias = context.weights.weight(bias_)});
    return out;
  }

  // Pixels need no gradient.
  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& /*saved*/) const override {
    if (const at::Tensor gradient = context.weights.gradient(weight_); gradient.defined())
      context.ops.matmul(in_compute_type(context, out_grad).t(), by_channel(context, x), gradient.flatten(1),
                         {.accumulate = true});
    if (const at::Tensor gradient = context.weights.gradient(bias_); gradient.defined())
      context.ops.add_column_sums(out_grad, gradient);
    return {};
  }

 private:
  // As the weight has them: [RGB, frames, y, x].
  at::Tensor by_channel(const ForwardContext& context, const at::Tensor& x) const {
    at::Tensor out = context.empty(x, frames_ * x.size(1));
    out.unflatten(1, {data::Bitmap::channels, frames_, -1})
        .copy_(x.unflatten(1, {-1, data::Bitmap::channels}).mT().unsqueeze(2));
    return out;
  }

  int64_t frames_;
  params::ParameterId weight_, bias_;
};

class PatchLinear final : public Layer {
 public:
  PatchLinear(const Scope& scope, const PatchLinearSpec& spec)
      : linear_(
            scope,
            {{spec.name}, {params::Dimension::whole(spec.outputs)}, params::Dimension::whole(spec.inputs), spec.bias}) {
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& /*saved*/) const override {
    return linear_.forward(context, in_compute_type(context, x));
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& /*saved*/) const override {
    return linear_.backward(context, in_compute_type(context, x), in_compute_type(context, out_grad));
  }

 private:
  Linear linear_;
};

class PatchNorm final : public Layer {
 public:
  PatchNorm(const Scope& scope, const PatchNormSpec& spec) : norm_(scope, spec.norm, spec.width) {}

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& /*saved*/) const override {
    return norm_.forward(context, x);
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& /*saved*/) const override {
    at::Tensor x_grad = x.new_empty(x.sizes(), at::kFloat);
    norm_.backward(context, x, out_grad, x_grad, false);
    return x_grad;
  }

 private:
  Norm norm_;
};

class PatchActivation final : public Layer {
 public:
  explicit PatchActivation(kernels::Activation function) : function_(function) {}

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& /*saved*/) const override {
    at::Tensor out = x.new_empty(x.sizes());
    context.ops.activation_forward(x, function_, false, out);
    return out;
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& /*saved*/) const override {
    at::Tensor x_grad = x.new_empty(x.sizes());
    context.ops.activation_backward(x, function_, false, out_grad, x_grad);
    return x_grad;
  }

 private:
  kernels::Activation function_;
};

class PatchMerge final : public Layer {
 public:
  explicit PatchMerge(const PatchMergeSpec& spec) : spec_(spec) {}

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& /*saved*/) const override {
    const at::Tensor blocks = x.unflatten(0, {-1, spec_.patches});
    if (!spec_.sum_factor) return blocks.flatten(1);
    return context.times(context.ops.column_sums(blocks.transpose(0, 1)), *spec_.sum_factor);
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& /*saved*/) const override {
    if (!spec_.sum_factor) return out_grad.view(x.sizes());
    at::Tensor x_grad = x.new_empty(x.sizes());
    x_grad.unflatten(0, {-1, spec_.patches}).copy_(context.times(out_grad, *spec_.sum_factor).unsqueeze(1));
    return x_grad;
  }

 private:
  PatchMergeSpec spec_;
};

class Standardise final : public Layer {
 public:
  Standardise(const Scope& scope, const StandardiseSpec& spec)
      : mean_(scope.parameter({.name = spec.mean_name, .shape = {spec.width}, .policy = {.is_buffer = true}})),
        scale_(scope.parameter({.name = spec.scale_name,
                                .shape = {spec.width},
                                .initialiser = {.value = 1},
                                .policy = {.is_buffer = true}})) {}

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& /*saved*/) const override {
    at::Tensor out = x.clone();
    context.ops.add(context.times(context.weights.weight(mean_), -1), out);
    context.ops.scale(out, context.weights.weight(scale_));
    return out;
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& /*x*/, const at::Tensor& out_grad,
                      SavedTensors& /*saved*/) const override {
    return context.ops.multiply(out_grad, context.weights.weight(scale_));
  }

 private:
  params::ParameterId mean_, scale_;
};

}  // namespace

std::unique_ptr<Layer> PatchConvSpec::build(const Scope& scope) const {
  return std::make_unique<PatchConv>(scope, *this);
}

std::unique_ptr<Layer> PatchLinearSpec::build(const Scope& scope) const {
  return std::make_unique<PatchLinear>(scope, *this);
}

std::unique_ptr<Layer> PatchNormSpec::build(const Scope& scope) const {
  return std::make_unique<PatchNorm>(scope, *this);
}

std::unique_ptr<Layer> PatchActivationSpec::build(const Scope& /*scope*/) const {
  return std::make_unique<PatchActivation>(function);
}

std::unique_ptr<Layer> PatchMergeSpec::build(const Scope& /*scope*/) const {
  return std::make_unique<PatchMerge>(*this);
}

std::unique_ptr<Layer> StandardiseSpec::build(const Scope& scope) const {
  return std::make_unique<Standardise>(scope, *this);
}

}  // namespace drover::model
