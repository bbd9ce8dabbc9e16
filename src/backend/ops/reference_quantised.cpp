// The reference kernels of what reads and writes codes.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include <limits>

#include "backend/ops/operations.h"
#include "backend/ops/upload.h"
#include "base/range.h"

namespace drover::ops {
namespace {

using kernels::moment_block;

at::Tensor words(const at::Tensor& rows, int64_t first_byte, int64_t count, at::ScalarType type) {
  return rows.view(type).narrow(1, first_byte / 4, count);
}

at::Tensor looked_up(at::ArrayRef<float> table, const at::Tensor& codes) {
  return upload(table.vec(), codes.device()).take(codes.to(at::kLong));
}

at::Tensor nf4_weights(const at::Tensor& rows, int64_t columns) {
  const kernels::Nf4Row layout(columns);
  const at::Tensor phase = words(rows, 0, 1, at::kInt);
  const at::Tensor place = phase + at::arange(columns, phase.options().dtype(at::kLong));
  const at::Tensor block = place.floor_divide(kernels::nf4_block) - phase.floor_divide(kernels::nf4_block);
  const at::Tensor scales =
      looked_up(kernels::nf4_scale_values, rows.narrow(1, layout.block_codes, layout.blocks)).gather(1, block);
  scales.mul_(
      words(rows, layout.group_scales, layout.groups, at::kFloat).gather(1, place.floor_divide(kernels::nf4_group)));
  scales.add_(words(rows, 4, 1, at::kFloat));
  const at::Tensor pairs = rows.narrow(1, layout.codes, (columns + 1) / 2);
  const at::Tensor codes = at::stack({pairs.floor_divide(16), pairs.remainder(16)}, 2).flatten(1).narrow(1, 0, columns);
  return scales.mul_(looked_up(kernels::nf4_values, codes));
}

at::Tensor published_weights(kernels::Quantisation kind, const at::Tensor& rows, int64_t columns) {
  const kernels::BlockRow layout(kind, columns);
  const auto table_at = [](int offset) { return at::ArrayRef<float>(kernels::code_values).slice(offset); };
  const at::Tensor place = words(rows, 0, 1, at::kInt) + at::arange(columns, rows.options().dtype(at::kLong));
  const at::Tensor scales = layout.has_float_scales() ? words(rows, layout.scales, layout.blocks, at::kFloat)
                                                      : looked_up(table_at(layout.scale_values),
                                                                  rows.narrow(1, layout.scales, layout.blocks));
  at::Tensor codes = rows.slice(1, layout.codes);
  if (layout.has_nibbles) codes = at::stack({codes.remainder(16), codes.floor_divide(16)}, 2).flatten(1);
  return (scales * words(rows, 4, 1, at::kFloat))
      .gather(1, place.floor_divide(layout.block))
      .mul_(looked_up(table_at(layout.values), codes.narrow(1, 0, columns)));
}

at::Tensor for_each_element(const at::Tensor& scales, int64_t columns) {
  return scales.repeat_interleave(moment_block, 1).narrow(1, 0, columns);
}

// Sets the scales, and returns the square root of each magnitude's share of its scale.
at::Tensor rescale(const at::Tensor& moments, const at::Tensor& scales) {
  const int64_t columns = moments.size(1);
  scales.copy_(at::constant_pad_nd(moments.abs(), {0, scales.size(1) * moment_block - columns})
                   .unflatten(1, {-1, moment_block})
                   .amax(2));
  return moments.abs().div_(for_each_element(scales.clamp_min(std::numeric_limits<float>::min()), columns)).sqrt_();
}

}  // namespace

void Operations::dequantise(kernels::Quantisation kind, const at::Tensor& rows, const at::Tensor& out) const {
  const int64_t columns = out.size(1);
  const int64_t step = rows_per_chunk(out.size(0), columns);
  for (int64_t first = 0; first < out.size(0); first += step) {
    const at::Tensor some = rows.slice(0, first, first + step);
    out.slice(0, first, first + step)
        .copy_(is_published(kind) ? published_weights(kind, some, columns)
               : kind == kernels::Quantisation::nf4
                   ? nf4_weights(some, columns)
                   : some.view(at::kChar).narrow(1, 4, columns) * words(some, 0, 1, at::kFloat));
  }
}

void Operations::adamw_8bit(const kernels::AdamWStep& step, const AdamWTensors& tensors) const {
  const int64_t columns = tensors.master.size(1);
  const at::Tensor first = tensors.first_moment.to(at::kFloat).sub_(127).div_(127);
  first.mul_(first.abs()).mul_(for_each_element(tensors.first_scales, columns));
  const at::Tensor second = tensors.second_moment.to(at::kFloat).div_(255).square_().square_();
  second.mul_(for_each_element(tensors.second_scales, columns));
  adamw(step, {tensors.master, tensors.gradient, first, second, tensors.weight});
  tensors.first_moment.copy_(rescale(first, tensors.first_scales).copysign_(first).mul_(127).round_().add_(127));
  tensors.second_moment.copy_(rescale(second, tensors.second_scales).sqrt_().mul_(255).round_().maximum(second > 0));
}

}  // namespace drover::ops
