// The operations that models are made of, each with its backward pass.
//
// This class holds the plain ATen forms, which run on any device and are the reference. A device's subclass overrides
// those that it has a fused form for. kernels/cpu/kernels.h gives the exact arithmetic of each.
//
// Matrices are [tokens, features], fp32, bf16 or fp16, and may be column slices of a wider one. Results are written to
// tensors that the caller gives. Gradients of weights are fp32, are added to, and are skipped if undefined.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "kernels/quantised.h"
#include "kernels/types.h"

namespace drover::ops {

struct ProductOptions {
  bool accumulate = false;
  float scale = 1;
  at::Tensor bias;
};

struct Dropout {
  float probability = 0;
  uint32_t site = 0;
  at::Tensor token_keys;  // int32 [tokens]
  uint32_t first_head = 0;
  uint32_t first_column = 0;
};

struct Norm {
  float epsilon = 0;
  bool subtract_mean = false;
  at::Tensor weight;  // Its size is the width of the groups that are normalised.
  at::Tensor bias;
};

struct Attention {
  at::Tensor q, k, v;
  int64_t head_size = 0;
  float scale = 1;
  int64_t window = 0;
  std::span<const int32_t> document_starts;
  Dropout dropout;
  float cap = 0;
};

struct QueryKeyValue {
  at::Tensor q, k, v;
};

struct AdamWTensors {
  at::Tensor master, gradient, first_moment, second_moment;
  at::Tensor weight;  // The copy that layers compute with; may be the master.
  // For `adamw_8bit`, whose moments are the codes of a matrix, as kernels/quantised.h has them.
  at::Tensor first_scales, second_scales;
};

enum class Operand { values, gradient };

// values x scale, which is an fp32 scalar.
struct Fp8Matrix {
  at::Tensor values, scale;
};

class Operations {
 public:
  virtual ~Operations() = default;

  // out = scale * a b + bias. `a` and `b` may be transposed views.
  virtual void product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
                       const ProductOptions& options) const;
  // The same for a block's linear layer, which rounds both operands to fp8 if `multiplies_in_fp8`.
  void layer_product(const at::Tensor& a, Operand kind_of_a, const at::Tensor& b, const at::Tensor& out,
                     const ProductOptions& options) const;
  virtual void scaled_product(const Fp8Matrix& a, const Fp8Matrix& b, const at::Tensor& out,
                              const ProductOptions& options) const;
  // Rows of `a` and `out` up to each of `ends` go with one of `matrices`.
  virtual void grouped_product(const at::Tensor& a, const std::vector<at::Tensor>& matrices,
                               const std::vector<int32_t>& ends, const at::Tensor& out) const;
  // `rows` is uint8, as kernels/quantised.h has them.
  virtual void dequantise(kernels::Quantisation kind, const at::Tensor& rows, const at::Tensor& out) const;
  // out = dropout(x) + residual, which may be undefined.
  virtual void dropout_add(const at::Tensor& x, const at::Tensor& residual, const Dropout& dropout,
                           const at::Tensor& out) const;
  virtual void add_column_sums(const at::Tensor& x, const at::Tensor& sums) const;

  virtual void norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out) const;
  virtual void norm_backward(const at::Tensor& x, const Norm& norm, const at::Tensor& out_grad,
                             const at::Tensor& x_grad, bool accumulate, const at::Tensor& weight_grad,
                             const at::Tensor& bias_grad) const;

  // In place. `cos` and `sin` are [tokens, pairs], for the first pairs of each head.
  virtual void rotary(const at::Tensor& x, int64_t head_size, const at::Tensor& cos, const at::Tensor& sin,
                      bool inverse) const;

  virtual void activation_forward(const at::Tensor& x, kernels::Activation function, bool gated,
                                  const at::Tensor& out) const;
  virtual void activation_backward(const at::Tensor& x, kernels::Activation function, bool gated,
                                   const at::Tensor& out_grad, const at::Tensor& x_grad) const;

  // `log_sum_exp` is fp32 [tokens, heads].
  virtual void attention_forward(const Attention& attention, const at::Tensor& out,
                                 const at::Tensor& log_sum_exp) const;
  virtual void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                                  const at::Tensor& out_grad, const QueryKeyValue& gradients) const;
  // For generation: `k` and `v` are a cache, of which each query sees its `past`.
  virtual void attend_to_past(const Attention& attention, std::span<const kernels::PastKeys> past,
                              const at::Tensor& out) const;

  // `logits` is fp32, `targets` int64. `logits_grad` may be undefined, or `logits`.
  virtual void cross_entropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                             const kernels::LossOptions& options, const at::Tensor& losses,
                             const at::Tensor& logits_grad) const;

  // Adds to the fp64 scalar `total`.
  virtual void add_sum_of_squares(const at::Tensor& x, const at::Tensor& total) const;
  // Also zeroes the gradient and refreshes the weight.
  virtual void adamw(const kernels::AdamWStep& step, const AdamWTensors& tensors) const;
  virtual void adamw_8bit(const kernels::AdamWStep& step, const AdamWTensors& tensors) const;

  bool multiplies_in_fp8 = false;
};

// 0 for the elements that dropout removes and 1 / (1 - p) for the rest: fp32 [heads, tokens, columns], for the columns
// from `first_column`.
at::Tensor dropout_factors(const Dropout& dropout, int64_t heads, int64_t first_column, int64_t columns);

}  // namespace drover::ops
