// Hands tensors' memory to the kernels of kernels/cpu.
#include "ops/cpu_operations.h"

#include "kernels/cpu/kernels.h"
#include "ops/raw_views.h"

namespace drover::ops {
namespace {

namespace cpu = kernels::cpu;

using ops::raw;

cpu::Attention raw(const Attention& attention) {
  return {matrix(attention.q), matrix(attention.k),       matrix(attention.v),    attention.head_size, attention.scale,
          attention.window,    attention.document_starts, raw(attention.dropout), attention.cap};
}

class CpuOperations final : public Operations {
 public:
  void product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
               const ProductOptions& options) const override {
    const bool transpose_a = !has_contiguous_rows(a);
    const bool transpose_b = !has_contiguous_rows(b);
    cpu::product(matrix(transpose_a ? a.t() : a), matrix(transpose_b ? b.t() : b), matrix(out),
                 {transpose_a, transpose_b, options.accumulate, options.scale, elements(options.bias)});
  }

  void dequantise(kernels::Quantisation kind, const at::Tensor& rows, const at::Tensor& out) const override {
    cpu::dequantise(kind, elements<uint8_t>(rows), matrix(out));
  }

  void dropout_add(const at::Tensor& x, const at::Tensor& residual, const Dropout& dropout,
                   const at::Tensor& out) const override {
    cpu::dropout_add(matrix(x), matrix(residual), raw(dropout), matrix(out));
  }

  void add_column_sums(const at::Tensor& x, const at::Tensor& sums) const override {
    cpu::add_column_sums(matrix(x), elements(sums));
  }

  void norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out) const override {
    cpu::norm_forward(matrix(x), raw(norm), matrix(out));
  }

  void norm_backward(const at::Tensor& x, const Norm& norm, const at::Tensor& out_grad, const at::Tensor& x_grad,
                     bool accumulate, const at::Tensor& weight_grad, const at::Tensor& bias_grad) const override {
    cpu::norm_backward(matrix(x), raw(norm), matrix(out_grad), matrix(x_grad), accumulate, elements(weight_grad),
                       elements(bias_grad));
  }

  void rotary(const at::Tensor& x, int64_t head_size, const at::Tensor& cos, const at::Tensor& sin,
              bool inverse) const override {
    cpu::rotary(matrix(x), head_size, cos.size(1), elements(cos), elements(sin), inverse);
  }

  void activation_forward(const at::Tensor& x, kernels::Activation function, bool gated,
                          const at::Tensor& out) const override {
    cpu::activation_forward(matrix(x), function, gated, matrix(out));
  }

  void activation_backward(const at::Tensor& x, kernels::Activation function, bool gated, const at::Tensor& out_grad,
                           const at::Tensor& x_grad) const override {
    cpu::activation_backward(matrix(x), function, gated, matrix(out_grad), matrix(x_grad));
  }

  void attention_forward(const Attention& attention, const at::Tensor& out,
                         const at::Tensor& log_sum_exp) const override {
    cpu::attention_forward(raw(attention), matrix(out), elements(log_sum_exp));
  }

  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override {
    cpu::attention_backward(raw(attention), matrix(out), elements(log_sum_exp), matrix(out_grad), matrix(gradients.q),
                            matrix(gradients.k), matrix(gradients.v));
  }

  void attend_to_past(const Attention& attention, std::span<const kernels::PastKeys> past,
                      const at::Tensor& out) const override {
    cpu::attend_to_past(raw(attention), past, matrix(out));
  }

  void cross_entropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                     const kernels::LossOptions& options, const at::Tensor& losses,
                     const at::Tensor& logits_grad) const override {
    cpu::cross_entropy(matrix(logits), elements<int64_t>(targets), elements(weights), options, elements(losses),
                       matrix(logits_grad));
  }

  void add_sum_of_squares(const at::Tensor& x, const at::Tensor& total) const override {
    *elements<double>(total) += cpu::sum_of_squares(elements(x), x.numel());
  }

  void adamw(const kernels::AdamWStep& step, const AdamWTensors& tensors) const override {
    cpu::adamw(step, tensors.master.numel(), elements(tensors.master), elements(tensors.gradient),
               elements(tensors.first_moment), elements(tensors.second_moment), working_copy(tensors).data);
  }

  void adamw_8bit(const kernels::AdamWStep& step, const AdamWTensors& tensors) const override {
    cpu::adamw_8bit(step, tensors.master.size(0), tensors.master.size(1), elements(tensors.master),
                    elements(tensors.gradient), byte_moment(tensors.first_moment, tensors.first_scales),
                    byte_moment(tensors.second_moment, tensors.second_scales), working_copy(tensors).data);
  }
};

}  // namespace

std::unique_ptr<Operations> make_cpu_operations() { return std::make_unique<CpuOperations>(); }

}  // namespace drover::ops
