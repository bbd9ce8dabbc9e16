#include "backend/ops/traced_operations.h"

#include "base/trace.h"

namespace drover::ops {
namespace {

struct Span : TraceSpan {
  Span(const char* operation, const char* kernel) : TraceSpan(SpanKind::operation, operation) { trace_kernel(kernel); }
};

class Traced final : public Operations {
 public:
  Traced(std::unique_ptr<Operations> inner, const char* usual_kernel)
      : inner_(std::move(inner)), usual_kernel_(usual_kernel) {}

  void matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
              const MatmulOptions& options) const override {
    const Span span(__func__, usual_kernel_);
    inner_->matmul(a, b, out, options);
  }

  Fp8Matrix cast_to_fp8(const at::Tensor& x, Operand kind) const override {
    const Span span(__func__, usual_kernel_);
    return inner_->cast_to_fp8(x, kind);
  }

  void scaled_matmul(const Fp8Matrix& a, const Fp8Matrix& b_transposed, const at::Tensor& out,
                     const MatmulOptions& options) const override {
    const Span span(__func__, usual_kernel_);
    inner_->scaled_matmul(a, b_transposed, out, options);
  }

  at::Tensor grouped_matmul(const at::Tensor& a, const at::Tensor& b, const RowGroups& groups,
                            const MatmulOptions& options) const override {
    const Span span(__func__, usual_kernel_);
    return inner_->grouped_matmul(a, b, groups, options);
  }

  void grouped_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x, const RowGroups& groups, float scale,
                               const at::Tensor& gradient) const override {
    const Span span(__func__, usual_kernel_);
    inner_->grouped_weight_gradient(out_grad, x, groups, scale, gradient);
  }

  void dequantise(kernels::Quantisation kind, const at::Tensor& rows, const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->dequantise(kind, rows, out);
  }

  void dropout_add(const at::Tensor& x, const at::Tensor& residual, const Dropout& dropout,
                   const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->dropout_add(x, residual, dropout, out);
  }

  void add_column_sums(const at::Tensor& x, const at::Tensor& sums) const override {
    const Span span(__func__, usual_kernel_);
    inner_->add_column_sums(x, sums);
  }

  void norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->norm_forward(x, norm, out);
  }

  void norm_backward(const at::Tensor& x, const Norm& norm, const at::Tensor& out_grad, const at::Tensor& x_grad,
                     bool accumulate, const at::Tensor& weight_grad, const at::Tensor& bias_grad) const override {
    const Span span(__func__, usual_kernel_);
    inner_->norm_backward(x, norm, out_grad, x_grad, accumulate, weight_grad, bias_grad);
  }

  void rotary(const at::Tensor& x, int64_t head_dim, const at::Tensor& cos, const at::Tensor& sin,
              bool inverse) const override {
    const Span span(__func__, usual_kernel_);
    inner_->rotary(x, head_dim, cos, sin, inverse);
  }

  void add_norm_forward(const at::Tensor& update, const at::Tensor& residual, const Dropout& dropout,
                        const at::Tensor& sum, const Norm& norm, const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->add_norm_forward(update, residual, dropout, sum, norm, out);
  }

  void norm_rotary_forward(const at::Tensor& x, const Norm& norm, const RopeTable& rope,
                           const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->norm_rotary_forward(x, norm, rope, out);
  }

  void norm_rotary_backward(const at::Tensor& x, const Norm& norm, const RopeTable& rope, const at::Tensor& gradient,
                            const at::Tensor& weight_grad, const at::Tensor& bias_grad) const override {
    const Span span(__func__, usual_kernel_);
    inner_->norm_rotary_backward(x, norm, rope, gradient, weight_grad, bias_grad);
  }

  void activation_forward(const at::Tensor& x, kernels::Activation function, bool gated,
                          const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->activation_forward(x, function, gated, out);
  }

  void activation_backward(const at::Tensor& x, kernels::Activation function, bool gated, const at::Tensor& out_grad,
                           const at::Tensor& x_grad) const override {
    const Span span(__func__, usual_kernel_);
    inner_->activation_backward(x, function, gated, out_grad, x_grad);
  }

  void weighted_activation_forward(const at::Tensor& x, kernels::Activation function, const at::Tensor& weights,
                                   const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->weighted_activation_forward(x, function, weights, out);
  }

  void weighted_activation_backward(const at::Tensor& x, kernels::Activation function, const at::Tensor& weights,
                                    const at::Tensor& out_grad, const at::Tensor& weights_grad) const override {
    const Span span(__func__, usual_kernel_);
    inner_->weighted_activation_backward(x, function, weights, out_grad, weights_grad);
  }

  void sum_gathered_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->sum_gathered_rows(x, index, out);
  }

  void attention_forward(const Attention& attention, const at::Tensor& out,
                         const at::Tensor& log_sum_exp) const override {
    const Span span(__func__, usual_kernel_);
    inner_->attention_forward(attention, out, log_sum_exp);
  }

  at::Tensor attention_output(const Attention& attention, const at::Tensor& log_sum_exp) const override {
    const Span span("attention_forward", usual_kernel_);
    return inner_->attention_output(attention, log_sum_exp);
  }

  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override {
    const Span span(__func__, usual_kernel_);
    inner_->attention_backward(attention, out, log_sum_exp, out_grad, gradients);
  }

  void attend_to_cache(const Attention& attention, const CachedKeys& past, const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->attend_to_cache(attention, past, out);
  }

  at::Tensor causal_conv_forward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                 const at::Tensor& weight, const at::Tensor& bias) const override {
    const Span span(__func__, usual_kernel_);
    return inner_->causal_conv_forward(x, document_starts, weight, bias);
  }

  at::Tensor causal_conv_backward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                  const at::Tensor& weight, const at::Tensor& out_grad, const at::Tensor& weight_grad,
                                  const at::Tensor& bias_grad) const override {
    const Span span(__func__, usual_kernel_);
    return inner_->causal_conv_backward(x, document_starts, weight, out_grad, weight_grad, bias_grad);
  }

  at::Tensor scan_forward(const Scan& scan, const at::Tensor& states) const override {
    const Span span(__func__, usual_kernel_);
    return inner_->scan_forward(scan, states);
  }

  ScanGradients scan_backward(const Scan& scan, const at::Tensor& out_grad,
                              const at::Tensor& skip_grad) const override {
    const Span span(__func__, usual_kernel_);
    return inner_->scan_backward(scan, out_grad, skip_grad);
  }

  void cross_entropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                     const kernels::LossOptions& options, const at::Tensor& losses,
                     const at::Tensor& logits_grad) const override {
    const Span span(__func__, usual_kernel_);
    inner_->cross_entropy(logits, targets, weights, options, losses, logits_grad);
  }

  void soft_cap(const at::Tensor& out, float cap, float limit) const override {
    const Span span(__func__, usual_kernel_);
    inner_->soft_cap(out, cap, limit);
  }

  void sample(const at::Tensor& logits, const kernels::SamplingOptions& options, const Draws& draws) const override {
    const Span span(__func__, usual_kernel_);
    inner_->sample(logits, options, draws);
  }

  void add_sum_of_squares(const at::Tensor& x, double share, const at::Tensor& total) const override {
    const Span span(__func__, usual_kernel_);
    inner_->add_sum_of_squares(x, share, total);
  }

  void adamw(const kernels::AdamWStep& step, const AdamWTensors& tensors) const override {
    const Span span(__func__, usual_kernel_);
    inner_->adamw(step, tensors);
  }

  void adamw_8bit(const kernels::AdamWStep& step, const AdamWTensors& tensors) const override {
    const Span span(__func__, usual_kernel_);
    inner_->adamw_8bit(step, tensors);
  }

 private:
  std::unique_ptr<Operations> inner_;
  const char* usual_kernel_;
};

}  // namespace

std::unique_ptr<Operations> traced(std::unique_ptr<Operations> operations, const char* usual_kernel) {
  return std::make_unique<Traced>(std::move(operations), usual_kernel);
}

}  // namespace drover::ops
