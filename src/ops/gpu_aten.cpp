// The forms that call ATen's GPU kernels.
#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_vector_norm.h>

#include "base/trace.h"
#include "ops/gpu_operations.h"
#include "ops/upload.h"

namespace drover::ops {
namespace {

// The scaled product takes rows of `a` and columns of `b` that are contiguous, in multiples of 16.
at::Tensor padded_rows(const at::Tensor& values) {
  const auto missing = [&](int64_t dimension) { return -values.size(dimension) & 15; };
  return at::constant_pad_nd(values.view(at::kByte), {0, missing(1), 0, missing(0)})
      .contiguous()
      .view(values.scalar_type());
}

// [groups, depth, columns] without a copy, or undefined if they do not lie as the grouped product needs.
at::Tensor stacked(const std::vector<at::Tensor>& matrices) {
  constexpr int64_t alignment = 8;  // 16 bytes
  const at::Tensor& first = matrices.front();
  constexpr size_t most_groups = 1023;
  if (matrices.size() < 2 || matrices.size() > most_groups || first.scalar_type() != at::kBFloat16) return {};
  const int64_t spacing = matrices[1].storage_offset() - first.storage_offset();
  for (int64_t offset = first.storage_offset(); const at::Tensor& matrix : matrices) {
    if (!matrix.is_alias_of(first) || matrix.storage_offset() != std::exchange(offset, offset + spacing)) return {};
  }
  if (spacing <= 0 || (spacing | first.storage_offset() | first.size(0) | first.size(1)) % alignment != 0) return {};
  return first.as_strided({std::ssize(matrices), first.size(0), first.size(1)},
                          {spacing, first.stride(0), first.stride(1)});
}

}  // namespace

void AtenGpuOperations::product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
                                const ProductOptions& options) const {
  trace_kernel("aten_gpu");
  at::Tensor result = out;
  const int keep = options.accumulate ? 1 : 0;
  if (out.scalar_type() != a.scalar_type()) {
    at::addmm_out(result, out, a, b, at::kFloat, keep, options.scale);
  } else if (options.bias.defined() && !options.accumulate && out.is_contiguous()) {
    at::addmm_out(result, options.bias.to(out.scalar_type()), a, b, 1, options.scale);
    return;
  } else {
    out.addmm_(a, b, keep, options.scale);
  }
  if (options.bias.defined()) out.add_(options.bias);
}

void AtenGpuOperations::scaled_product(const Fp8Matrix& a, const Fp8Matrix& b, const at::Tensor& out,
                                       const ProductOptions& options) const {
  trace_kernel("scaled_mm");
  const at::Tensor result = at::_scaled_mm(padded_rows(a.values), padded_rows(b.values.t()).t(),
                                           a.scale.mul(options.scale), b.scale, {}, {}, out.scalar_type())
                                .narrow(0, 0, out.size(0))
                                .narrow(1, 0, out.size(1));
  options.accumulate ? out.add_(result) : out.copy_(result);
  if (options.bias.defined()) out.add_(options.bias);
}

void AtenGpuOperations::grouped_product(const at::Tensor& a, const std::vector<at::Tensor>& matrices,
                                        const std::vector<int32_t>& ends, const at::Tensor& out) const {
  const at::Tensor all = has_grouped_products_ ? stacked(matrices) : at::Tensor();
  if (!all.defined()) return Operations::grouped_product(a, matrices, ends, out);
  trace_kernel("grouped_mm");
  out.copy_(at::_grouped_mm(a.contiguous(), all, upload(ends, a.device())));
}

void AtenGpuOperations::attention_forward(const Attention& attention, const at::Tensor& out,
                                          const at::Tensor& log_sum_exp) const {
  attention_forms_.best_for(attention).attention_forward(attention, out, log_sum_exp);
}

void AtenGpuOperations::attention_backward(const Attention& attention, const at::Tensor& out,
                                           const at::Tensor& log_sum_exp, const at::Tensor& out_grad,
                                           const QueryKeyValue& gradients) const {
  attention_forms_.best_for(attention).attention_backward(attention, out, log_sum_exp, out_grad, gradients);
}

// A GPU sums as a tree, which does not drift.
void AtenGpuOperations::add_sum_of_squares(const at::Tensor& x, const at::Tensor& total) const {
  trace_kernel("aten_gpu");
  const at::Tensor norm = at::linalg_vector_norm(x);
  total.addcmul_(norm, norm);
}

}  // namespace drover::ops
