// The kernels that call ATen's GPU kernels.
#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_vector_norm.h>

#include "backend/ops/gpu_operations.h"
#include "base/trace.h"

namespace drover::ops {
namespace {

constexpr int64_t aligned_elements = 8;  // 16 bytes of bf16 or fp16.
constexpr int64_t most_groups = 1023;

// The scaled matmul takes contiguous rows, in multiples of 16.
at::Tensor padded_rows(const at::Tensor& values) {
  const auto missing = [&](int64_t dimension) { return -values.size(dimension) & 15; };
  if (missing(0) + missing(1) == 0 && values.is_contiguous()) return values;
  return at::constant_pad_nd(values.view(at::kByte), {0, missing(1), 0, missing(0)})
      .contiguous()
      .view(values.scalar_type());
}

// Whether it lies as the grouped matmul needs. A matrix may have any number of rows.
bool suits_grouped_matmul(const at::Tensor& x) {
  int64_t numbers = x.storage_offset() | x.size(-1) | (x.dim() == 3 ? x.size(1) : 0);
  for (const int64_t stride : x.strides()) numbers |= stride == 1 ? 0 : stride;
  return x.scalar_type() == at::kBFloat16 && x.numel() > 0 && numbers % aligned_elements == 0 &&
         (x.dim() == 2 || x.size(0) <= most_groups);
}

// cuBLAS's fast kernels need an aligned size along contiguous memory, which a vocabulary often is not. So the last few
// elements of a long dimension get a matmul of their own. This gives where they start, or 0 for no split.
int64_t odd_end(int64_t size) {
  constexpr int64_t worth_a_launch = 4096;
  return size > worth_a_launch && size % aligned_elements != 0 ? size - size % aligned_elements : 0;
}

}  // namespace

void AtenGpuOperations::matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
                               const MatmulOptions& options) const {
  trace_kernel("aten_gpu");
  const auto multiply = [&](const at::Tensor& left, const at::Tensor& right, at::Tensor result, bool adds) {
    if (result.scalar_type() == left.scalar_type()) {
      result.addmm_(left, right, adds ? 1 : 0, options.scale);
    } else {
      at::addmm_out(result, result, left, right, at::kFloat, adds ? 1 : 0, options.scale);
    }
  };
  if (options.bias.defined() && !options.accumulate && out.is_contiguous() && out.scalar_type() == a.scalar_type()) {
    at::Tensor result = out;
    at::addmm_out(result, options.bias.to(out.scalar_type()), a, b, 1, options.scale);
    return add_low_rank(out, options);
  }
  if (const int64_t columns = odd_end(out.size(1)); columns > 0) {
    multiply(a, b.slice(1, 0, columns), out.slice(1, 0, columns), options.accumulate);
    multiply(a, b.slice(1, columns), out.slice(1, columns), options.accumulate);
  } else if (const int64_t rows = odd_end(out.size(0)); rows > 0 && a.stride(0) == 1) {
    multiply(a.slice(0, 0, rows), b, out.slice(0, 0, rows), options.accumulate);
    multiply(a.slice(0, rows), b, out.slice(0, rows), options.accumulate);
  } else if (const int64_t depth = odd_end(a.size(1));
             depth > 0 && a.stride(1) == 1 && out.scalar_type() == at::kFloat) {
    multiply(a.slice(1, 0, depth), b.slice(0, 0, depth), out, options.accumulate);
    multiply(a.slice(1, depth), b.slice(0, depth), out, true);
  } else {
    multiply(a, b, out, options.accumulate);
  }
  if (options.bias.defined()) out.add_(options.bias);
  add_low_rank(out, options);
}

void AtenGpuOperations::scaled_matmul(const Fp8Matrix& a, const Fp8Matrix& b_transposed, const at::Tensor& out,
                                      const MatmulOptions& options) const {
  trace_kernel("scaled_mm");
  const at::Tensor left = padded_rows(a.values), right = padded_rows(b_transposed.values).t();
  const at::Tensor scale = options.scale == 1 ? a.scale : a.scale.mul(options.scale);
  if (!options.accumulate && out.is_contiguous() && out.size(0) == left.size(0) && out.size(1) == right.size(1)) {
    at::Tensor result = out;
    at::_scaled_mm_out(result, left, right, scale, b_transposed.scale, {}, {}, out.scalar_type());
  } else {
    const at::Tensor result = at::_scaled_mm(left, right, scale, b_transposed.scale, {}, {}, out.scalar_type())
                                  .narrow(0, 0, out.size(0))
                                  .narrow(1, 0, out.size(1));
    options.accumulate ? out.add_(result) : out.copy_(result);
  }
  if (options.bias.defined()) out.add_(options.bias);
}

at::Tensor AtenGpuOperations::grouped_matmul(const at::Tensor& a, const at::Tensor& b, const RowGroups& groups,
                                             const MatmulOptions& options) const {
  const auto suits = [](const LowRank& term) { return suits_grouped_matmul(term.a) && suits_grouped_matmul(term.b); };
  if (!suits({a, b}) || !std::ranges::all_of(options.low_rank, suits) || !has_grouped_matmuls())
    return Operations::grouped_matmul(a, b, groups, options);
  trace_kernel("grouped_mm");
  at::Tensor out = at::_grouped_mm(a, b, groups.ends);
  for (const LowRank& term : options.low_rank) term.columns_of(out).add_(at::_grouped_mm(term.a, term.b, groups.ends));
  if (options.scale != 1) out.mul_(options.scale);
  return out;
}

// ATen's result is bf16, as PyTorch's own weight gradients are. The sum over micro-batches is fp32.
void AtenGpuOperations::grouped_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x,
                                                const RowGroups& groups, float scale,
                                                const at::Tensor& gradient) const {
  if (!suits_grouped_matmul(out_grad) || !suits_grouped_matmul(x) || gradient.size(0) > most_groups ||
      !has_grouped_matmuls())
    return Operations::grouped_weight_gradient(out_grad, x, groups, scale, gradient);
  trace_kernel("grouped_mm");
  gradient.add_(at::_grouped_mm(out_grad.t(), x, groups.ends), scale);
}

void AtenGpuOperations::attention_forward(const Attention& attention, const at::Tensor& out,
                                          const at::Tensor& log_sum_exp) const {
  attention_kernels_.best_for(attention).attention_forward(attention, out, log_sum_exp);
}

at::Tensor AtenGpuOperations::attention_output(const Attention& attention, const at::Tensor& log_sum_exp) const {
  return attention_kernels_.best_for(attention).attention_output(attention, log_sum_exp);
}

void AtenGpuOperations::attention_backward(const Attention& attention, const at::Tensor& out,
                                           const at::Tensor& log_sum_exp, const at::Tensor& out_grad,
                                           const QueryKeyValue& gradients) const {
  attention_kernels_.best_for(attention).attention_backward(attention, out, log_sum_exp, out_grad, gradients);
}

// A GPU sums as a tree, which does not drift.
void AtenGpuOperations::add_sum_of_squares(const at::Tensor& x, double share, const at::Tensor& total) const {
  trace_kernel("aten_gpu");
  const at::Tensor norm = at::linalg_vector_norm(x);
  total.addcmul_(norm, norm, share);
}

}  // namespace drover::ops
