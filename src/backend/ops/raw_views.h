// Turns tensors into the views that kernels take. This is the only code that takes the address of a tensor for them.
#pragma once

#include "backend/kernels/dropout.h"
#include "backend/ops/operations.h"

namespace drover::ops {

inline bool has_contiguous_rows(const at::Tensor& x) { return x.size(1) == 1 || x.stride(1) == 1; }

// All of these give nothing for an undefined tensor.
kernels::Matrix matrix(const at::Tensor& x);
kernels::Matrix last_two(const at::Tensor& x, bool transposed);  // Its first matrix, or the transpose of that.
void* contiguous_elements(const at::Tensor& x, at::ScalarType type);

template <typename Element = float>
Element* elements(const at::Tensor& x) {
  return static_cast<Element*>(contiguous_elements(x, c10::CppTypeToScalarType<Element>::value));
}

kernels::Dropout raw(const Dropout& dropout);
kernels::Norm raw(const Norm& norm);
kernels::Draws raw(const Draws& draws);
kernels::ByteMoment byte_moment(const at::Tensor& codes, const at::Tensor& scales);
// As one row, or nothing where the master is the weight.
kernels::Matrix working_copy(const AdamWTensors& tensors);

}  // namespace drover::ops
