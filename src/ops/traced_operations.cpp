#include "ops/traced_operations.h"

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

  void product(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
               const ProductOptions& options) const override {
    const Span span(__func__, usual_kernel_);
    inner_->product(a, b, out, options);
  }

  void scaled_product(const Fp8Matrix& a, const Fp8Matrix& b, const at::Tensor& out,
                      const ProductOptions& options) const override {
    const Span span(__func__, usual_kernel_);
    inner_->scaled_product(a, b, out, options);
  }

  void grouped_product(const at::Tensor& a, const std::vector<at::Tensor>& matrices, const std::vector<int32_t>& ends,
                       const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->grouped_product(a, matrices, ends, out);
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

  void rotary(const at::Tensor& x, int64_t head_size, const at::Tensor& cos, const at::Tensor& sin,
              bool inverse) const override {
    const Span span(__func__, usual_kernel_);
    inner_->rotary(x, head_size, cos, sin, inverse);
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

  void attention_forward(const Attention& attention, const at::Tensor& out,
                         const at::Tensor& log_sum_exp) const override {
    const Span span(__func__, usual_kernel_);
    inner_->attention_forward(attention, out, log_sum_exp);
  }

  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override {
    const Span span(__func__, usual_kernel_);
    inner_->attention_backward(attention, out, log_sum_exp, out_grad, gradients);
  }

  void attend_to_past(const Attention& attention, std::span<const kernels::PastKeys> past,
                      const at::Tensor& out) const override {
    const Span span(__func__, usual_kernel_);
    inner_->attend_to_past(attention, past, out);
  }

  void cross_entropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                     const kernels::LossOptions& options, const at::Tensor& losses,
                     const at::Tensor& logits_grad) const override {
    const Span span(__func__, usual_kernel_);
    inner_->cross_entropy(logits, targets, weights, options, losses, logits_grad);
  }

  void add_sum_of_squares(const at::Tensor& x, const at::Tensor& total) const override {
    const Span span(__func__, usual_kernel_);
    inner_->add_sum_of_squares(x, total);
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
