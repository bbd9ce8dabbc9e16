// Hands tensors' memory to the kernels of kernels/cpu.
#include "backend/ops/cpu_operations.h"

#include "backend/kernels/cpu/kernels.h"
#include "backend/ops/raw_views.h"

namespace drover::ops {
namespace {

namespace cpu = kernels::cpu;

using ops::raw;

cpu::Attention raw(const Attention& attention) {
  return {matrix(attention.q), matrix(attention.k),       matrix(attention.v),       attention.head_dim,
          attention.scale,     attention.window,          attention.document_starts, raw(attention.dropout),
          attention.cap,       elements(attention.sinks), attention.lookahead};
}

cpu::Scan raw(const Scan& scan) {
  return {matrix(scan.q),           matrix(scan.k),      matrix(scan.v),      scan.key_dim,       scan.heads(),
          elements(scan.log_decay), elements(scan.beta), elements(scan.skip), scan.is_delta_rule, scan.document_starts};
}

// A matrix, or a batch of them, as it lies in memory.
struct Stored {
  explicit Stored(const at::Tensor& x)
      : is_transposed(x.size(-1) != 1 && x.stride(-1) != 1),
        batch{last_two(x, is_transposed), x.dim() == 3 ? x.stride(0) : 0} {}

  bool is_transposed;
  cpu::Matrices batch;
};

std::vector<cpu::LowRank> raw(std::span<const LowRank> terms) {
  std::vector<cpu::LowRank> all;
  for (const LowRank& term : terms) {
    const Stored b(term.b);
    all.push_back({matrix(term.a), b.batch, b.is_transposed, term.first_column});
  }
  return all;
}

class CpuOperations final : public Operations {
 public:
  void matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
              const MatmulOptions& options) const override {
    const Stored left(a), right(b);
    cpu::matmul(left.batch.first, right.batch.first, matrix(out),
                {left.is_transposed, right.is_transposed, options.accumulate, options.scale, elements(options.bias),
                 raw(options.low_rank)});
  }

  at::Tensor grouped_matmul(const at::Tensor& a, const at::Tensor& b, const RowGroups& groups,
                            const MatmulOptions& options) const override {
    at::Tensor out = a.new_empty({a.size(0), b.size(2)});
    const Stored right(b);
    cpu::grouped_matmul(
        matrix(a), right.batch, ends_on_host(groups), matrix(out),
        {.transpose_b = right.is_transposed, .scale = options.scale, .low_rank = raw(options.low_rank)});
    return out;
  }

  void grouped_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x, const RowGroups& groups, float scale,
                               const at::Tensor& gradient) const override {
    cpu::grouped_weight_gradient(matrix(out_grad), matrix(x), ends_on_host(groups), scale, Stored(gradient).batch);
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

  void rotary(const at::Tensor& x, int64_t head_dim, const at::Tensor& cos, const at::Tensor& sin,
              bool inverse) const override {
    cpu::rotary(matrix(x), head_dim, cos.size(1), elements(cos), elements(sin), inverse);
  }

  void activation_forward(const at::Tensor& x, kernels::Activation function, bool gated,
                          const at::Tensor& out) const override {
    cpu::activation_forward(matrix(x), function, gated, matrix(out));
  }

  void activation_backward(const at::Tensor& x, kernels::Activation function, bool gated, const at::Tensor& out_grad,
                           const at::Tensor& x_grad) const override {
    cpu::activation_backward(matrix(x), function, gated, matrix(out_grad), matrix(x_grad));
  }

  void weighted_activation_forward(const at::Tensor& x, kernels::Activation function, const at::Tensor& weights,
                                   const at::Tensor& out) const override {
    cpu::activation_forward(matrix(x), function, is_gated(x, out), matrix(out), elements(weights));
  }

  void weighted_activation_backward(const at::Tensor& x, kernels::Activation function, const at::Tensor& weights,
                                    const at::Tensor& out_grad, const at::Tensor& weights_grad) const override {
    cpu::activation_backward(matrix(x), function, is_gated(x, out_grad), matrix(out_grad), matrix(x), elements(weights),
                             elements(weights_grad));
  }

  void sum_gathered_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const override {
    cpu::sum_gathered_rows(matrix(x), elements<int64_t>(index), index.size(1), matrix(out));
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

  void attend_to_cache(const Attention& attention, const CachedKeys& past, const at::Tensor& out) const override {
    cpu::attend_to_cache(raw(attention), past.on_host, matrix(out));
  }

  at::Tensor causal_conv_forward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                 const at::Tensor& weight, const at::Tensor& bias) const override {
    at::Tensor out = x.new_empty(x.sizes());
    cpu::causal_conv_forward({document_starts, weight.size(2), elements(weight)}, elements(bias), matrix(x),
                             matrix(out));
    return out;
  }

  at::Tensor causal_conv_backward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                  const at::Tensor& weight, const at::Tensor& out_grad, const at::Tensor& weight_grad,
                                  const at::Tensor& bias_grad) const override {
    at::Tensor x_grad = x.new_empty(x.sizes());
    cpu::causal_conv_backward({document_starts, weight.size(2), elements(weight)}, matrix(x), matrix(out_grad),
                              matrix(x_grad), elements(weight_grad), elements(bias_grad));
    return x_grad;
  }

  at::Tensor scan_forward(const Scan& scan, const at::Tensor& states) const override {
    at::Tensor out = scan.v.new_empty(scan.v.sizes());
    cpu::scan_forward(raw(scan), elements(states), matrix(out));
    return out;
  }

  ScanGradients scan_backward(const Scan& scan, const at::Tensor& out_grad,
                              const at::Tensor& skip_grad) const override {
    ScanGradients all = ScanGradients::empty_for(scan);
    cpu::scan_backward(raw(scan), matrix(out_grad),
                       {matrix(all.q), matrix(all.k), matrix(all.v), elements(all.log_decay), elements(all.beta),
                        elements(skip_grad)});
    return all;
  }

  void cross_entropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                     const kernels::LossOptions& options, const at::Tensor& losses,
                     const at::Tensor& logits_grad) const override {
    cpu::cross_entropy(matrix(logits), elements<int64_t>(targets), elements(weights), options, elements(losses),
                       matrix(logits_grad));
  }

  void soft_cap(const at::Tensor& out, float cap, float limit) const override {
    cpu::soft_cap(matrix(out), cap, limit);
  }

  void sample(const at::Tensor& logits, const kernels::SamplingOptions& options, const Draws& draws) const override {
    cpu::sample(matrix(logits), options, raw(draws));
  }

  void add_sum_of_squares(const at::Tensor& x, double share, const at::Tensor& total) const override {
    *elements<double>(total) += share * cpu::sum_of_squares(elements(x), x.numel());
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
