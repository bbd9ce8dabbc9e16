// The reference kernels of the causal convolution: a sum over the kernel's taps, each on all tokens at once, in fp32.
#include "backend/ops/operations.h"
#include "backend/ops/upload.h"

namespace drover::ops {
namespace {

// The weights of the token that is `shift` places earlier: [channels].
at::Tensor tap(const at::Tensor& weight, int64_t shift) {
  return weight.select(1, 0).select(1, weight.size(2) - 1 - shift);
}

// Row r of `later` is of token r + shift. This zeroes the rows whose token r is in an earlier document.
void zero_across_documents(const at::Tensor& later, std::span<const int32_t> document_starts, int64_t shift) {
  std::vector<int64_t> rows;
  for (const int64_t start : document_starts) {
    for (int64_t row = std::max<int64_t>(0, start - shift); row < std::min(start, later.size(0)); ++row)
      rows.push_back(row);
  }
  if (!rows.empty()) later.index_fill_(0, upload(rows, later.device()), 0);
}

}  // namespace

at::Tensor Operations::causal_conv_forward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                           const at::Tensor& weight, const at::Tensor& bias) const {
  const int64_t tokens = x.size(0);
  const at::Tensor inputs = x.to(at::kFloat);
  const at::Tensor out = inputs.mul(tap(weight, 0));
  for (int64_t shift = 1; shift < std::min(weight.size(2), tokens); ++shift) {
    const at::Tensor term = inputs.slice(0, 0, tokens - shift).mul(tap(weight, shift));
    zero_across_documents(term, document_starts, shift);
    out.slice(0, shift).add_(term);
  }
  if (bias.defined()) out.add_(bias);
  return out.to(x.scalar_type());
}

at::Tensor Operations::causal_conv_backward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                            const at::Tensor& weight, const at::Tensor& out_grad,
                                            const at::Tensor& weight_grad, const at::Tensor& bias_grad) const {
  const int64_t tokens = x.size(0);
  const at::Tensor inputs = x.to(at::kFloat);
  const at::Tensor incoming = out_grad.to(at::kFloat, false, /*copy=*/true);
  if (bias_grad.defined()) bias_grad.add_(incoming.sum(0));
  const at::Tensor x_grad = inputs.new_zeros(x.sizes());
  // A token that sees nothing at one shift sees nothing at the next either, so its zeros may stay.
  for (int64_t shift = 0; shift < std::min(weight.size(2), tokens); ++shift) {
    const at::Tensor later = incoming.slice(0, shift);
    zero_across_documents(later, document_starts, shift);
    x_grad.slice(0, 0, tokens - shift).addcmul_(later, tap(weight, shift));
    if (weight_grad.defined()) tap(weight_grad, shift).add_(later.mul(inputs.slice(0, 0, tokens - shift)).sum(0));
  }
  return x_grad.to(x.scalar_type());
}

}  // namespace drover::ops
