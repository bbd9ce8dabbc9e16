// The fused forms for GPUs, in two layers: ATen's own, which every GPU has, and then our kernels.
#pragma once

#include <memory>
#include <optional>

#include "device/gpu.h"
#include "ops/gpu_attention.h"

namespace drover::ops {

class AtenGpuOperations : public Operations {
 public:
  explicit AtenGpuOperations(const GpuProperties& gpu) : has_grouped_products_(gpu.grouped_products) {}

  void product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
               const ProductOptions& options) const override;
  void scaled_product(const Fp8Matrix& a, const Fp8Matrix& b, const at::Tensor& out,
                      const ProductOptions& options) const override;
  void grouped_product(const at::Tensor& a, const std::vector<at::Tensor>& matrices, const std::vector<int32_t>& ends,
                       const at::Tensor& out) const override;
  void attention_forward(const Attention& attention, const at::Tensor& out,
                         const at::Tensor& log_sum_exp) const override;
  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override;
  void add_sum_of_squares(const at::Tensor& x, const at::Tensor& total) const override;

 private:
  bool has_grouped_products_;
  mutable AttentionForms attention_forms_;
};

// For the GPU in use. With `checked_type`, each of our kernels is tried on matrices of that type at its first use.
std::unique_ptr<Operations> make_gpu_operations(const GpuRuntime& runtime, std::optional<at::ScalarType> checked_type);

}  // namespace drover::ops
