// The fused kernels for GPUs, in two layers: ATen's own, which every GPU has, and then our kernels.
#pragma once

#include <memory>
#include <optional>

#include "backend/device/gpu.h"
#include "backend/ops/gpu_attention.h"

namespace drover::ops {

class AtenGpuOperations : public Operations {
 public:
  // `launch` is empty on a GPU that has none of our kernels.
  AtenGpuOperations(const backend::GpuProperties& gpu, LaunchKernel launch)
      : has_grouped_matmuls_(gpu.grouped_matmuls), attention_kernels_(gpu.cudnn_attention, std::move(launch)) {}

  void matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
              const MatmulOptions& options) const override;
  void scaled_matmul(const Fp8Matrix& a, const Fp8Matrix& b_transposed, const at::Tensor& out,
                     const MatmulOptions& options) const override;
  at::Tensor grouped_matmul(const at::Tensor& a, const at::Tensor& b, const RowGroups& groups,
                            const MatmulOptions& options) const override;
  void grouped_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x, const RowGroups& groups, float scale,
                               const at::Tensor& gradient) const override;
  void attention_forward(const Attention& attention, const at::Tensor& out,
                         const at::Tensor& log_sum_exp) const override;
  at::Tensor attention_output(const Attention& attention, const at::Tensor& log_sum_exp) const override;
  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override;
  void add_sum_of_squares(const at::Tensor& x, double share, const at::Tensor& total) const override;

 protected:
  virtual bool has_grouped_matmuls() const { return has_grouped_matmuls_; }

 private:
  bool has_grouped_matmuls_;
  mutable AttentionKernels attention_kernels_;
};

// For the GPU in use. With `checked_type`, each of our kernels is tried on matrices of that type at its first use.
std::unique_ptr<Operations> make_gpu_operations(const backend::GpuRuntime& runtime,
                                                std::optional<at::ScalarType> checked_type);

}  // namespace drover::ops
