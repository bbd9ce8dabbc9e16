// The reference kernel of fake quantisation, as torchao's. Each rounding works in place on fp32 [rows, groups, columns
// of a group].
#include <limits>

#include "backend/ops/operations.h"

namespace drover::ops {
namespace {

constexpr double largest_fp4 = 6, largest_fp8 = 448, least_normal_fp8 = 1.0 / 64;

at::Tensor largest_magnitude(const at::Tensor& x, at::IntArrayRef dimensions) {
  return x.amax(dimensions, true).maximum(x.amin(dimensions, true).neg()).to(at::kFloat);
}

// Sixteen levels from a group's least value to its greatest.
void round_to_int4(const at::Tensor& x) {
  const at::Tensor least = x.amin(2, true);
  const at::Tensor step = x.amax(2, true).sub_(least).clamp_min_(1e-6).div_(15);
  x.sub_(least).div_(step).round_().clamp_(0, 15).sub_(8).mul_(step).add_(least.add(step, 8));
}

// 256 levels that span the group's values, of which one is 0.
void round_to_int8(const at::Tensor& x) {
  const at::Tensor least = x.amin(2, true).clamp_max_(0);
  const at::Tensor step =
      x.amax(2, true).clamp_min_(0).sub_(least).div_(255).clamp_min_(std::numeric_limits<float>::min());
  const at::Tensor zero = least.div(step).round_().neg_().clamp_(0, 255);
  x.mul_(step.reciprocal()).round_().add_(zero).clamp_(0, 255).sub_(zero).mul_(step);
}

// E2M1 has the magnitudes 0, 0.5, 1, 1.5, 2, 3, 4 and 6. Ties go to the even code.
const at::Tensor& round_to_fp4(const at::Tensor& x) {
  const at::Tensor spacing = x.clamp_(-largest_fp4, largest_fp4).abs().mul_(0.5).floor_().clamp_(0.5, 2);
  return x.div_(spacing).round_().mul_(spacing);
}

// A group's scale is an fp8 number times an outer one, which `outer_largest` decides.
void round_to_nvfp4(const at::Tensor& x, const at::Tensor& outer_largest) {
  const at::Tensor outer = outer_largest.div(largest_fp8 * largest_fp4).clamp_min_(1e-30);
  const at::Tensor inner = largest_magnitude(x, 2).div_(largest_fp4).div_(outer).clamp_(least_normal_fp8, largest_fp8);
  inner.copy_(inner.to(at::kFloat8_e4m3fn));
  round_to_fp4(x.mul_(outer.reciprocal().div(inner))).mul_(outer.mul(inner));
}

// A group's scale is the least power of two that clips nothing.
void round_to_mxfp4(const at::Tensor& x) {
  const at::Tensor scale = largest_magnitude(x, 2).div_(largest_fp4).log2_().ceil_().clamp_(-126, 127).exp2_();
  round_to_fp4(x.div_(scale)).mul_(scale);
}

}  // namespace

void Operations::fake_quantise(config::QatFormat format, int64_t group_size, bool has_tensor_scale, const at::Tensor& x,
                               const at::Tensor& out) const {
  using enum config::QatFormat;
  const at::Tensor largest = format == nvfp4 && has_tensor_scale ? largest_magnitude(x, {0, 1}) : at::Tensor();
  const int64_t rows = rows_per_chunk(x.size(0), x.size(1));
  for (int64_t first = 0; first < x.size(0); first += rows) {
    const at::Tensor source = x.slice(0, first, first + rows);
    const at::Tensor chunk = source.new_empty(source.sizes(), at::kFloat).copy_(source);
    const at::Tensor groups = chunk.view({chunk.size(0), -1, group_size});
    if (format == int4) round_to_int4(groups);
    if (format == int8) round_to_int8(groups);
    if (format == mxfp4) round_to_mxfp4(groups);
    if (format == nvfp4) round_to_nvfp4(groups, largest.defined() ? largest : largest_magnitude(groups, {1, 2}));
    out.slice(0, first, first + rows).copy_(chunk);
  }
}

}  // namespace drover::ops
