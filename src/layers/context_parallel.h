// Attention over a micro-batch whose tokens are split among ranks. They trade so that each has some heads of all
// tokens, run the ordinary kernel, and trade back. So documents, windows and dropout need nothing new, and the causal
// work is shared out with the heads. With one rank, these are the operations themselves.
#pragma once

#include "layers/pass.h"

namespace drover {

// Returns the log-sum-exp, in a form that only attend_backward reads.
at::Tensor attend(const Pass& pass, const ops::Attention& attention, const at::Tensor& out);

void attend_backward(const Pass& pass, const ops::Attention& attention, const at::Tensor& out,
                     const at::Tensor& log_sum_exp, const at::Tensor& out_grad, const ops::QueryKeyValue& gradients);

}  // namespace drover
