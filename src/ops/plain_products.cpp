// The plain forms of the matrix products.
#include "ops/operations.h"

namespace drover::ops {
namespace {

// Its largest magnitude becomes the format's. Gradients need e5m2's range, and values e4m3's precision.
Fp8Matrix to_fp8(const at::Tensor& x, Operand kind) {
  const double largest = kind == Operand::gradient ? 57344 : 448;
  const at::Tensor scale = x.abs().amax().to(at::kFloat).clamp_min_(1e-12).div_(largest);
  return {x.to(at::kFloat, false, /*copy=*/true)
              .div_(scale)
              .clamp_(-largest, largest)
              .to(kind == Operand::gradient ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn),
          scale};
}

}  // namespace

void Operations::product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
                         const ProductOptions& options) const {
  const at::Tensor sums = out.to(at::kFloat);
  sums.addmm_(a.to(at::kFloat), b.to(at::kFloat), options.accumulate ? 1 : 0, options.scale);
  if (options.bias.defined()) sums.add_(options.bias);
  out.copy_(sums);
}

void Operations::layer_product(const at::Tensor& a, Operand kind_of_a, const at::Tensor& b, const at::Tensor& out,
                               const ProductOptions& options) const {
  if (!multiplies_in_fp8 || a.numel() == 0 || b.numel() == 0) return product(a, b, out, options);
  scaled_product(to_fp8(a, kind_of_a), to_fp8(b, Operand::values), out, options);
}

void Operations::scaled_product(const Fp8Matrix& a, const Fp8Matrix& b, const at::Tensor& out,
                                const ProductOptions& options) const {
  const at::Tensor sums = out.to(at::kFloat);
  product(a.values.to(at::kFloat).mul_(a.scale), b.values.to(at::kFloat).mul_(b.scale), sums, options);
  out.copy_(sums);
}

void Operations::grouped_product(const at::Tensor& a, const std::vector<at::Tensor>& matrices,
                                 const std::vector<int32_t>& ends, const at::Tensor& out) const {
  for (size_t group = 0; group < ends.size(); ++group) {
    const int64_t first = group == 0 ? 0 : ends[group - 1];
    if (first < ends[group])
      product(a.slice(0, first, ends[group]), matrices[group], out.slice(0, first, ends[group]), {});
  }
}

}  // namespace drover::ops
