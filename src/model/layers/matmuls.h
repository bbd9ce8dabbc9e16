// How a linear layer gets its matrices, and multiplies by them. Experts replace this, so that one layer's code runs for
// all of them at once.
#pragma once

#include "model/layers/forward_context.h"

namespace drover::model {

class Matmuls {
 public:
  using Ids = std::vector<params::ParameterId>;
  // Only the matmuls of a block's own matrices run in fp8, for which this says what their first operand is.
  using Fp8 = std::optional<ops::Operand>;

  explicit Matmuls(const ForwardContext& given) : context(given) {}
  virtual ~Matmuls() = default;

  // [outputs, inputs], stacked. The gradient is undefined unless all are trained.
  virtual at::Tensor weight(const Ids& ids) const { return context.weights.stacked_weight(ids); }
  virtual at::Tensor gradient(const Ids& ids) const { return context.weights.stacked_gradient(ids); }

  // In the compute type.
  virtual at::Tensor multiply(const at::Tensor& a, const at::Tensor& b, const ops::MatmulOptions& options,
                              Fp8 fp8) const {
    at::Tensor out = context.empty(a, b.size(1));
    run(a, b, out, options, fp8);
    return out;
  }
  virtual void add_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x, float scale, const at::Tensor& sums,
                                   Fp8 fp8) const {
    run(out_grad.t(), x, sums, {.accumulate = true, .scale = scale}, fp8);
  }

  // Of the input of the LoRA matrix `a`.
  virtual ops::Dropout dropout(params::ParameterId /*a*/, const DropoutSite& site) const {
    return context.dropout(site);
  }

  const ForwardContext& context;

 private:
  void run(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out, const ops::MatmulOptions& options,
           Fp8 fp8) const {
    fp8 ? context.ops.layer_matmul(a, *fp8, b, out, options) : context.ops.matmul(a, b, out, options);
  }
};

}  // namespace drover::model
