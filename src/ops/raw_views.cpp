#include "ops/raw_views.h"

#include "device/gpu.h"

namespace drover::ops {
namespace {

void* address_of(const at::Tensor& x) { return x.is_cpu() ? x.data_ptr() : gpu_runtime()->address_of(x); }

kernels::Element element_of(const at::Tensor& x) {
  if (x.scalar_type() == at::kFloat) return kernels::Element::f32;
  if (x.scalar_type() == at::kBFloat16) return kernels::Element::bf16;
  TORCH_CHECK(x.scalar_type() == at::kHalf && !x.is_cpu(), "a kernel was given ", x.dtype(), " on ", x.device());
  return kernels::Element::f16;
}

}  // namespace

kernels::Matrix matrix(const at::Tensor& x) {
  if (!x.defined()) return {};
  TORCH_CHECK(x.dim() == 2 && has_contiguous_rows(x), "a kernel was given strides ", x.strides());
  // The stride of a single row is arbitrary.
  return {address_of(x), element_of(x), x.size(0), x.size(1), x.size(0) == 1 ? x.size(1) : x.stride(0)};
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

kernels::ByteMoment byte_moment(const at::Tensor& codes, const at::Tensor& scales) {
  return {elements<uint8_t>(codes), elements(scales)};
}

kernels::Matrix working_copy(const AdamWTensors& tensors) {
  return tensors.weight.is_same(tensors.master) ? kernels::Matrix() : matrix(tensors.weight.view({1, -1}));
}

}  // namespace drover::ops
