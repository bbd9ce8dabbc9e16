// The norm of attention's queries or keys, with RoPE after it.
#pragma once

#include "model/layers/norm.h"
#include "model/layers/rope.h"

namespace drover::model {

class HeadNorm {
 public:
  // With `spans_heads`, one norm takes all heads together, for which tensor-parallel ranks exchange theirs. `rope` may
  // be null, and must outlive this.
  HeadNorm(const Scope& scope, const NormSpec& spec, const params::Dimension& heads, bool spans_heads,
           const RopeSpec* rope);

  void forward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out) const;
  void backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& gradient) const;  // In place.

 private:
  bool is_fused_with_rope() const { return rope_ != nullptr && rope_->pairs_are_halves() && !spans_heads_; }
  bool spans_ranks() const { return spans_heads_ && own_.count < heads_.size; }
  bool leads_replicas(const ForwardContext& context) const;
  at::Tensor own(const at::Tensor& all) const { return all.narrow(1, own_.first, own_.count); }
  at::Tensor padded(const at::Tensor& x) const;
  at::Tensor of_all_ranks(const ForwardContext& context, const at::Tensor& x) const;

  Norm norm_;
  params::Dimension heads_;
  Range own_;
  bool spans_heads_;
  const RopeSpec* rope_;
};

}  // namespace drover::model
