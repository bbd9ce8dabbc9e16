// RMSNorm or LayerNorm, over whole rows or over each head. It keeps nothing: its output is cheap to make again.
#pragma once

#include "layers/pass.h"

namespace drover {

class Norm {
 public:
  // Without `width`, it is over whole rows of the residual stream.
  Norm(const ModelDescription& model, const ParameterTable& table, const std::string& module,
       std::optional<int64_t> width = {})
      : weight_(model.norm_gain == Gain::none ? std::nullopt : std::optional(table.at(module + ".weight"))),
        bias_(table.find(module + ".bias")),
        adds_one_(model.norm_gain == Gain::one_plus_weight),
        width_(width.value_or(model.width)),
        epsilon_(model.norm_epsilon),
        subtract_mean_(model.layer_norm) {}

  void forward(const Pass& pass, const at::Tensor& x, const at::Tensor& out) const {
    pass.ops.norm_forward(x, operands(pass.store, x), out);
  }

  // In the compute type.
  at::Tensor forward(const Pass& pass, const at::Tensor& x) const {
    at::Tensor out = pass.empty(x, x.size(1));
    forward(pass, x, out);
    return out;
  }

  // Writes or adds to `x_grad`, which may be `out_grad`.
  void backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, const at::Tensor& x_grad,
                bool accumulate) const {
    pass.ops.norm_backward(x, operands(pass.store, x), out_grad, x_grad, accumulate,
                           weight_ ? pass.store.gradient(*weight_) : at::Tensor(),
                           bias_ ? pass.store.gradient(*bias_) : at::Tensor());
  }

 private:
  ops::Norm operands(const Store& store, const at::Tensor& x) const {
    at::Tensor gain = weight_ ? store.weight(*weight_) : x.new_ones({width_}, at::kFloat);
    if (adds_one_) gain = gain.add(1);
    return {epsilon_, subtract_mean_, gain, bias_ ? store.weight(*bias_) : at::Tensor()};
  }

  std::optional<ParameterId> weight_;
  std::optional<ParameterId> bias_;
  bool adds_one_;
  int64_t width_;
  float epsilon_;
  bool subtract_mean_;
};

}  // namespace drover
