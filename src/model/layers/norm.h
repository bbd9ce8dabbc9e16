// RMSNorm or LayerNorm, over whole rows or over each head. It saves nothing: its output is cheap to recompute.
#pragma once

#include "model/layers/forward_context.h"
#include "model/layers/scope.h"

namespace drover::model {

// What a norm multiplies its result by.
enum class NormWeight { weight, one_plus_weight, none };

struct NormSpec {
  std::string name;
  float epsilon = 0;
  bool is_layer_norm = false;  // Otherwise it is RMSNorm.
  bool layer_norm_has_bias = true;
  NormWeight weight = NormWeight::weight;
  std::string weight_name = "weight";
  bool is_identity = false;  // For a layer that has no norm before it. It only converts to the compute type.

  static NormSpec identity(std::string name) {
    return {.name = std::move(name), .weight = NormWeight::none, .is_identity = true};
  }
  NormSpec named(std::string other) const {
    NormSpec copy = *this;
    copy.name = std::move(other);
    return copy;
  }
  bool operator==(const NormSpec&) const = default;
};

class Norm {
 public:
  // With `head_dim`, it normalises groups of that width, and each tensor-parallel rank has a part of its gradient.
  Norm(const Scope& scope, const NormSpec& spec, std::optional<int64_t> head_dim = {})
      : Norm(scope, spec, head_dim, false) {}
  // One that a block applies to this rank's rows of the residual stream.
  static Norm on_residual(const Scope& scope, const NormSpec& spec) { return {scope, spec, {}, true}; }

  void forward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out) const;
  at::Tensor forward(const ForwardContext& context, const at::Tensor& x) const;  // In the compute type.
  // Writes or adds to `x_grad`, which may be `out_grad`.
  void backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                const at::Tensor& x_grad, bool accumulate) const;

  // sum = dropout(update) + residual. Returns its norm, in the compute type.
  at::Tensor forward_of_sum(const ForwardContext& context, const at::Tensor& update, const at::Tensor& residual,
                            const ops::Dropout& dropout, const at::Tensor& sum) const;
  // With RoPE after the norm of each head. The backward pass works in place.
  void forward(const ForwardContext& context, const at::Tensor& x, const ops::RopeTable& rope,
               const at::Tensor& out) const;
  void backward(const ForwardContext& context, const at::Tensor& x, const ops::RopeTable& rope,
                const at::Tensor& gradient) const;

 private:
  Norm(const Scope& scope, const NormSpec& spec, std::optional<int64_t> head_dim, bool is_on_residual);

  static at::Tensor gradient_of(const ForwardContext& context, const std::optional<params::ParameterId>& id) {
    return id ? context.weights.gradient(*id) : at::Tensor();
  }
  ops::Norm operands(const ForwardContext& context, const at::Tensor& x) const;

  NormSpec spec_;
  int64_t size_;
  std::optional<params::ParameterId> weight_;
  std::optional<params::ParameterId> bias_;
};

}  // namespace drover::model
