// Self-attention with its projections.
#pragma once

#include "layers/linear.h"
#include "layers/norm.h"

namespace drover {

class Attention {
 public:
  Attention(const ModelDescription& model, const ParameterTable& table, int64_t block);

  // `x` is not kept: backward is given it again.
  at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const;
  at::Tensor backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, Tape& tape) const;

 private:
  struct HeadNorms {
    Norm query;
    Norm key;
  };

  ops::QueryKeyValue split(const at::Tensor& qkv) const;
  ops::Attention operands(const Pass& pass, const at::Tensor& qkv) const;
  void rotate(const Pass& pass, const at::Tensor& qkv, bool inverse) const;
  at::Tensor normalise_and_rotate(const Pass& pass, const at::Tensor& projected) const;
  at::Tensor mix(const Pass& pass, const at::Tensor& qkv, at::Tensor& mixed) const;
  void mix_backward(const Pass& pass, const at::Tensor& qkv, const at::Tensor& mixed, const at::Tensor& log_sum_exp,
                    const at::Tensor& mixed_grad, const at::Tensor& qkv_grad) const;

  int64_t block_;
  BlockDescription description_;
  float cap_;
  int64_t head_size_;
  int64_t query_width_;
  int64_t key_width_;
  Linear query_key_value_;
  Linear output_;
  std::optional<HeadNorms> head_norms_;
  DropoutSite dropout_;
};

}  // namespace drover
