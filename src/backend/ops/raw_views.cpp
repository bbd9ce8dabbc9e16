#include "backend/ops/raw_views.h"

#include "backend/device/gpu.h"

namespace drover::ops {
namespace {

void* address_of(const at::Tensor& x) { return x.is_cpu() ? x.data_ptr() : backend::gpu_runtime()->address_of(x); }

kernels::Element element_of(const at::Tensor& x) {
  if (x.scalar_type() == at::kFloat) return kernels::Element::f32;
  if (x.scalar_type() == at::kBFloat16) return kernels::Element::bf16;
  TORCH_CHECK(x.scalar_type() == at::kHalf && !x.is_cpu(), "a kernel was given ", x.dtype(), " on ", x.device());
  return kernels::Element::f16;
}

}  // namespace

kernels::Matrix last_two(const at::Tensor& x, bool transposed) {
  const int64_t down = transposed ? -1 : -2, across = transposed ? -2 : -1;
  const int64_t rows = x.size(down), columns = x.size(across);
  TORCH_CHECK(columns == 1 || x.stride(across) == 1, "a kernel was given strides ", x.strides());
  // The stride of a single row is arbitrary.
  return {address_of(x), element_of(x), rows, columns, rows == 1 ? columns : x.stride(down)};
}

kernels::Matrix matrix(const at::Tensor& x) {
  if (!x.defined()) return {};
  TORCH_CHECK(x.dim() == 2, "a kernel was given the shape ", x.sizes());
  return last_two(x, false);
}

void* contiguous_elements(const at::Tensor& x, at::ScalarType type) {
  if (!x.defined()) return nullptr;
  TORCH_CHECK(x.is_contiguous() && x.scalar_type() == type, "a kernel was given ", x.dtype(), " with strides ",
              x.strides());
  return address_of(x);
}

kernels::Dropout raw(const Dropout& dropout) {
  return {dropout.probability, dropout.site, elements<int32_t>(dropout.token_keys), dropout.first_head,
          dropout.first_column};
}

kernels::Norm raw(const Norm& norm) {
  return {norm.weight.size(0), norm.epsilon, norm.subtract_mean, elements(norm.weight), elements(norm.bias)};
}

kernels::Draws raw(const Draws& draws) {
  return {elements<int64_t>(draws.keys), elements<int64_t>(draws.indices), elements<int32_t>(draws.tokens),
          elements<double>(draws.entropies)};
}

kernels::ByteMoment byte_moment(const at::Tensor& codes, const at::Tensor& scales) {
  return {elements<uint8_t>(codes), elements(scales)};
}

kernels::Matrix working_copy(const AdamWTensors& tensors) {
  return tensors.weight.is_same(tensors.master) ? kernels::Matrix() : matrix(tensors.weight.view({1, -1}));
}

}  // namespace drover::ops
