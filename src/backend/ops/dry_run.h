// Operations on meta tensors. They compute nothing, and count FLOPs and the workspace that each kernel would take.
//
// An operation that is not overridden here runs its reference kernel on the meta tensors, whose temporaries are then
// counted as they are allocated. So a new operation needs an override only if it has FLOPs to report, a fused kernel,
// or an ATen call that LibTorch cannot run on meta tensors.
#pragma once

#include <utility>

#include "backend/ops/meta_memory.h"
#include "backend/ops/operations.h"

namespace drover::ops {

// Which kernels a dry run stands for. The workspaces of reference kernels and of ATen's GPU kernels are estimates.
struct KernelChoice {
  at::ScalarType compute_type = at::kFloat;
  backend::DeviceKind device = backend::DeviceKind::cpu;
  bool fused = true;
  bool fp8 = false;
  int64_t threads = 1;
};

// What takes time.
struct Effort {
  double matmul_flops = 0;  // With those that are recomputed.
  double attention_flops = 0;
  double bytes = 0;  // To and from memory.
  double calls = 0;
};

class DryRunOperations final : public Operations {
 public:
  explicit DryRunOperations(const KernelChoice& choice);

  // Of matmuls and attention since the last call. A multiply-add is 2.
  double take_flops() const { return std::exchange(flops_, 0); }
  // Since the last call. Each tensor is taken to be written once, and read one and a half times.
  Effort take_effort() const;
  // Otherwise routing is the worst case for memory, in which the first groups are as full as they can be.
  void route_evenly(bool evenly) const { routes_evenly_ = evenly; }
  // The most that the CPU kernels have kept outside tensors since the last call.
  int64_t take_scratch_bytes() const { return std::exchange(scratch_bytes_, 0); }

  void matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
              const MatmulOptions& options) const override;
  void layer_matmul(const at::Tensor& a, Operand kind_of_a, const at::Tensor& b, const at::Tensor& out,
                    const MatmulOptions& options) const override;
  at::Tensor grouped_matmul(const at::Tensor& a, const at::Tensor& b, const RowGroups& groups,
                            const MatmulOptions& options) const override;
  void grouped_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x, const RowGroups& groups, float scale,
                               const at::Tensor& gradient) const override;
  void dequantise(kernels::Quantisation kind, const at::Tensor& rows, const at::Tensor& out) const override;
  void fake_quantise(config::QatFormat format, int64_t group_size, bool has_tensor_scale, const at::Tensor& x,
                     const at::Tensor& out) const override;
  void dropout_add(const at::Tensor& x, const at::Tensor& residual, const Dropout& dropout,
                   const at::Tensor& out) const override;
  void add_noise(const Dropout& draws, double alpha, std::span<const int32_t> document_starts, const Range& rows,
                 const at::Tensor& out) const override;
  void add_column_sums(const at::Tensor& x, const at::Tensor& sums) const override;
  void norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out) const override;
  void norm_backward(const at::Tensor& x, const Norm& norm, const at::Tensor& out_grad, const at::Tensor& x_grad,
                     bool accumulate, const at::Tensor& weight_grad, const at::Tensor& bias_grad) const override;
  RopeTable rope_table(const RopeInputs& inputs) const override;
  void rotary(const at::Tensor& x, int64_t head_dim, const at::Tensor& cos, const at::Tensor& sin,
              bool inverse) const override;
  void activation_forward(const at::Tensor& x, kernels::Activation function, bool gated,
                          const at::Tensor& out) const override;
  void activation_backward(const at::Tensor& x, kernels::Activation function, bool gated, const at::Tensor& out_grad,
                           const at::Tensor& x_grad) const override;
  void weighted_activation_forward(const at::Tensor& x, kernels::Activation function, const at::Tensor& weights,
                                   const at::Tensor& out) const override;
  void weighted_activation_backward(const at::Tensor& x, kernels::Activation function, const at::Tensor& weights,
                                    const at::Tensor& out_grad, const at::Tensor& weights_grad) const override;
  void sum_gathered_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const override;
  at::Tensor group_of_rows(const RowGroups& groups, int64_t rows) const override;
  at::Tensor grouped_dropout_keys(const at::Tensor& keys, const RowGroups& groups,
                                  const at::Tensor& sites) const override;
  void attention_forward(const Attention& attention, const at::Tensor& out,
                         const at::Tensor& log_sum_exp) const override;
  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override;
  at::Tensor causal_conv_forward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                 const at::Tensor& weight, const at::Tensor& bias) const override;
  at::Tensor causal_conv_backward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                  const at::Tensor& weight, const at::Tensor& out_grad, const at::Tensor& weight_grad,
                                  const at::Tensor& bias_grad) const override;
  at::Tensor scan_forward(const Scan& scan, const at::Tensor& states) const override;
  ScanGradients scan_backward(const Scan& scan, const at::Tensor& out_grad, const at::Tensor& skip_grad) const override;
  void cross_entropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                     const kernels::LossOptions& options, const at::Tensor& losses,
                     const at::Tensor& logits_grad) const override;
  void split_cross_entropy_finish(const at::Tensor& logits, const Lookup& targets, int64_t vocab_size,
                                  const kernels::LossOptions& options, const at::Tensor& largest,
                                  const at::Tensor& all_statistics, const at::Tensor& weights, const at::Tensor& losses,
                                  const at::Tensor& logits_grad) const override;
  at::Tensor gather_rows(const at::Tensor& x, const at::Tensor& index) const override;
  std::span<const int32_t> ends_on_host(const RowGroups& groups) const override;

 private:
  bool on_gpu() const { return choice_.device != backend::DeviceKind::cpu; }
  // A reference kernel's temporaries, as so many fp32 copies of `x`.
  void use_copies(int64_t copies, const at::Tensor& x) const;
  // `streamed` is the operand that is read, or added to, whatever the number of tokens.
  void count_matmul(double flops, bool is_recomputed, const at::Tensor& streamed, int passes) const;
  void count_scan(const Scan& scan, bool is_backward) const;
  bool has_cpu_kernels() const { return choice_.fused && !on_gpu(); }
  void count_attention(const Attention& attention, bool is_backward) const;

  KernelChoice choice_;
  MetaMemory& memory_ = MetaMemory::of_this_thread();
  mutable double flops_ = 0;
  mutable Effort effort_;
  mutable bool routes_evenly_ = false;
  mutable int64_t scratch_bytes_ = 0;
};

}  // namespace drover::ops
