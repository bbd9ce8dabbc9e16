// Ulysses context parallelism. Each rank has some tokens with all heads. An all-to-all gives it all tokens with some
// heads, it runs the ordinary kernel, and a second all-to-all undoes the first. So documents, sliding windows and
// dropout need nothing new. With one rank, these are the operations themselves.
#pragma once

#include "model/layers/forward_context.h"

namespace drover::model {

struct Attended {
  at::Tensor out;
  at::Tensor log_sum_exp;  // In a form that only attend_backward reads.
};

Attended attend(const ForwardContext& context, const ops::Attention& attention);

void attend_backward(const ForwardContext& context, const ops::Attention& attention, const Attended& attended,
                     const at::Tensor& out_grad, const ops::QueryKeyValue& gradients, const at::Tensor& sinks_grad);

}  // namespace drover::model
