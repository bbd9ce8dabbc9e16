// Kernels take pairs of features as two halves of a row. Some models keep each pair side by side.
#pragma once

#include <ATen/core/Tensor.h>

namespace drover::model {

// In place, along the last dimension: a0 b0 a1 b1 becomes a0 a1 b0 b1, or with `inverse` the other way.
inline void deinterleave(const at::Tensor& x, bool inverse) {
  const at::Tensor pairs = inverse ? x.unflatten(-1, {2, -1}) : x.unflatten(-1, {-1, 2});
  x.copy_(pairs.mT().clone(at::MemoryFormat::Contiguous).flatten(-2));
}

// In place, along the last dimension. It is its own inverse.
inline void swap_middle_quarters(const at::Tensor& x) {
  x.copy_(x.unflatten(-1, {2, 2, -1}).transpose(-2, -3).clone(at::MemoryFormat::Contiguous).flatten(-3));
}

}  // namespace drover::model
