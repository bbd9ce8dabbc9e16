// The reference kernels of the matmuls.
#include "backend/ops/operations.h"

namespace drover::ops {
namespace {

// Calls visit(group, rows) for each group that has any, where `rows` narrows a matrix to them.
template <typename Visit>
void for_each_group(std::span<const int32_t> ends, const Visit& visit) {
  for (int64_t group = 0, first = 0; group < std::ssize(ends); first = ends[group++]) {
    if (first < ends[group]) visit(group, [&](const at::Tensor& all) { return all.slice(0, first, ends[group]); });
  }
}

}  // namespace

void Operations::add_low_rank(const at::Tensor& out, const MatmulOptions& options) const {
  for (const LowRank& term : options.low_rank)
    matmul(term.a, term.b, term.columns_of(out), {.accumulate = true, .scale = options.scale});
}

void Operations::matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
                        const MatmulOptions& options) const {
  const at::Tensor sums = out.to(at::kFloat);
  sums.addmm_(a.to(at::kFloat), b.to(at::kFloat), options.accumulate ? 1 : 0, options.scale);
  for (const LowRank& term : options.low_rank)
    term.columns_of(sums).addmm_(term.a.to(at::kFloat), term.b.to(at::kFloat), 1, options.scale);
  if (options.bias.defined()) sums.add_(options.bias);
  out.copy_(sums);
}

void Operations::layer_matmul(const at::Tensor& a, Operand kind_of_a, const at::Tensor& b, const at::Tensor& out,
                              const MatmulOptions& options) const {
  if (!multiplies_in_fp8 || a.numel() == 0 || b.numel() == 0) return matmul(a, b, out, options);
  scaled_matmul(cast_to_fp8(a, kind_of_a), cast_to_fp8(b.t(), Operand::values), out,
                {options.accumulate, options.scale, options.bias});
  add_low_rank(out, options);
}

Fp8Matrix Operations::cast_to_fp8(const at::Tensor& x, Operand kind) const {
  const double largest = kind == Operand::gradient ? 57344 : 448;
  const at::Tensor scale = x.abs().amax().to(at::kFloat).clamp_min_(1e-12).div_(largest);
  return {x.to(at::kFloat, false, /*copy=*/true)
              .div_(scale)
              .clamp_(-largest, largest)
              .to(kind == Operand::gradient ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn),
          scale};
}

void Operations::scaled_matmul(const Fp8Matrix& a, const Fp8Matrix& b_transposed, const at::Tensor& out,
                               const MatmulOptions& options) const {
  const auto widened = [](const Fp8Matrix& x, int64_t rows) {
    return x.values.narrow(0, 0, rows).to(at::kFloat).mul_(x.scale);
  };
  const at::Tensor sums = out.to(at::kFloat);
  matmul(widened(a, out.size(0)), widened(b_transposed, out.size(1)).t(), sums, options);
  out.copy_(sums);
}

at::Tensor Operations::grouped_matmul(const at::Tensor& a, const at::Tensor& b, const RowGroups& groups,
                                      const MatmulOptions& options) const {
  at::Tensor out = a.new_empty({a.size(0), b.size(2)});
  for_each_group(ends_on_host(groups), [&](int64_t group, const auto& rows) {
    std::vector<LowRank> terms;
    for (const LowRank& term : options.low_rank) terms.push_back({rows(term.a), term.b[group], term.first_column});
    matmul(rows(a), b[group], rows(out),
           {.scale = options.scale, .is_recomputed = options.is_recomputed, .low_rank = terms});
  });
  return out;
}

void Operations::grouped_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x, const RowGroups& groups,
                                         float scale, const at::Tensor& gradient) const {
  for_each_group(ends_on_host(groups), [&](int64_t group, const auto& rows) {
    matmul(rows(out_grad).t(), rows(x), gradient[group], {.accumulate = true, .scale = scale});
  });
}

}  // namespace drover::ops
