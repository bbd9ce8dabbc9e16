// Hands tensors' memory to the kernels of kernels/gpu, once each has agreed with its reference.
#include <fmt/format.h>

#include <map>

#include "backend/kernels/gpu/kernels.h"
#include "backend/ops/gpu_operations.h"
#include "backend/ops/raw_views.h"
#include "backend/ops/trials.h"
#include "backend/ops/upload.h"
#include "base/log.h"
#include "base/trace.h"

namespace drover::ops {
namespace {

namespace gpu = kernels::gpu;

gpu::TrainedWeights trained_weights(const kernels::AdamWStep& step, const AdamWTensors& tensors) {
  return {step, elements(tensors.master), elements(tensors.gradient), working_copy(tensors)};
}

gpu::Rotation rotation_of(const at::Tensor& cos, const at::Tensor& sin, bool inverse) {
  return {elements(cos), elements(sin), static_cast<int>(cos.size(1)), inverse};
}

// Calls launch(team_size) with the size that suits the norm, as a type.
template <class Launch>
void with_team_for(const Norm& norm, const Launch& launch) {
  constexpr int64_t widest_head = 256;
  if (norm.weight.size(0) <= widest_head) return launch(std::integral_constant<int, gpu::narrow_team>());
  launch(std::integral_constant<int, gpu::wide_team>());
}

// Warns if not.
bool agrees_with_reference(Trial trial, const Operations& operations, at::Device gpu, at::ScalarType type) {
  const double error = run_trial(trial, TrialSize::brief, operations, gpu, type), tolerance = tolerance_of(trial, type);
  if (error <= tolerance) return true;
  log_own_warning(fmt::format(
      "on GPU {}, the kernel for {} differs from its reference by {:.1e}, where {:.0e} is allowed. The reference runs "
      "in its place, which is slower and may take more memory than planned. Run `drover doctor` on this GPU",
      static_cast<int>(gpu.index()), name_of(trial), error, tolerance));
  return false;
}

class KernelOperations final : public AtenGpuOperations {
 public:
  KernelOperations(const backend::GpuRuntime& runtime, const backend::GpuProperties& properties,
                   std::optional<at::ScalarType> checked_type)
      : AtenGpuOperations(properties, [&runtime](const gpu::Kernel& kernel) { runtime.launch(kernel); }),
        runtime_(runtime),
        checked_type_(checked_type) {}

  Fp8Matrix cast_to_fp8(const at::Tensor& x, Operand kind) const override {
    if (!passes(Trial::fp8_casts)) return Operations::cast_to_fp8(x, kind);
    const bool transposes = !has_contiguous_rows(x), is_gradient = kind == Operand::gradient;
    const kernels::Matrix stored = matrix(transposes ? x.t() : x);
    const at::Tensor largest = x.new_zeros({}, at::kFloat), scale = x.new_empty({}, at::kFloat);
    const at::Tensor bytes =
        x.new_empty({16 * divide_rounding_up(x.size(0), 16), 16 * divide_rounding_up(x.size(1), 16)}, at::kByte);
    runtime_.launch({gpu::LargestMagnitude{stored, elements(largest)}});
    runtime_.launch({gpu::CastToFp8{stored, elements(largest), is_gradient, transposes, elements<uint8_t>(bytes),
                                    elements(scale)}});
    return {bytes.view(is_gradient ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn), scale};
  }

  void dequantise(kernels::Quantisation kind, const at::Tensor& rows, const at::Tensor& out) const override {
    if (!passes(Trial::dequantising)) return Operations::dequantise(kind, rows, out);
    if (!code_values_.defined())
      code_values_ = upload(std::vector(kernels::code_values.begin(), kernels::code_values.end()), device_);
    runtime_.launch({gpu::Dequantise{kind, elements<uint8_t>(rows), matrix(out), elements(code_values_)}});
  }

  void dropout_add(const at::Tensor& x, const at::Tensor& residual, const Dropout& dropout,
                   const at::Tensor& out) const override {
    if (!passes(Trial::dropout)) return Operations::dropout_add(x, residual, dropout, out);
    runtime_.launch({gpu::DropoutAdd{matrix(x), matrix(residual), matrix(out), raw(dropout)}});
  }

  void add_column_sums(const at::Tensor& x, const at::Tensor& sums) const override {
    if (!passes(Trial::dropout)) return Operations::add_column_sums(x, sums);
    runtime_.launch({gpu::ColumnSums{matrix(x), elements(sums)}});
  }

  void sum_gathered_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const override {
    if (!passes(Trial::dropout)) return Operations::sum_gathered_rows(x, index, out);
    runtime_.launch(
        {gpu::SumGatheredRows{matrix(x), matrix(out), elements<int64_t>(index), static_cast<int>(index.size(1))}});
  }

  void norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out) const override {
    if (!passes(Trial::norms)) return Operations::norm_forward(x, norm, out);
    launch_norm_forward(x, norm, out);
  }

  void add_norm_forward(const at::Tensor& update, const at::Tensor& residual, const Dropout& dropout,
                        const at::Tensor& sum, const Norm& norm, const at::Tensor& out) const override {
    if (!passes(Trial::norms)) return Operations::add_norm_forward(update, residual, dropout, sum, norm, out);
    launch_norm_forward(sum, norm, out, gpu::Rotation(), matrix(update), matrix(residual), raw(dropout));
  }

  void norm_rotary_forward(const at::Tensor& x, const Norm& norm, const RopeTable& rope,
                           const at::Tensor& out) const override {
    if (!passes(Trial::norms)) return Operations::norm_rotary_forward(x, norm, rope, out);
    launch_norm_forward(x, norm, out, rotation_of(rope.cos, rope.sin, false));
  }

  void norm_backward(const at::Tensor& x, const Norm& norm, const at::Tensor& out_grad, const at::Tensor& x_grad,
                     bool accumulate, const at::Tensor& weight_grad, const at::Tensor& bias_grad) const override {
    if (!passes(Trial::norms))
      return Operations::norm_backward(x, norm, out_grad, x_grad, accumulate, weight_grad, bias_grad);
    launch_norm_backward(x, norm, {}, out_grad, x_grad, accumulate, weight_grad, bias_grad);
  }

  void norm_rotary_backward(const at::Tensor& x, const Norm& norm, const RopeTable& rope, const at::Tensor& gradient,
                            const at::Tensor& weight_grad, const at::Tensor& bias_grad) const override {
    if (!passes(Trial::norms)) return Operations::norm_rotary_backward(x, norm, rope, gradient, weight_grad, bias_grad);
    launch_norm_backward(x, norm, rotation_of(rope.cos, rope.sin, true), gradient, gradient, false, weight_grad,
                         bias_grad);
  }

  void rotary(const at::Tensor& x, int64_t head_dim, const at::Tensor& cos, const at::Tensor& sin,
              bool inverse) const override {
    if (!passes(Trial::rotary)) return Operations::rotary(x, head_dim, cos, sin, inverse);
    runtime_.launch({gpu::Rotary{matrix(x), static_cast<int>(head_dim), rotation_of(cos, sin, inverse)}});
  }

  void activation_forward(const at::Tensor& x, kernels::Activation function, bool gated,
                          const at::Tensor& out) const override {
    if (!passes(Trial::activations)) return Operations::activation_forward(x, function, gated, out);
    runtime_.launch({gpu::ActivationForward{matrix(x), matrix(out), function, gated}});
  }

  void activation_backward(const at::Tensor& x, kernels::Activation function, bool gated, const at::Tensor& out_grad,
                           const at::Tensor& x_grad) const override {
    if (!passes(Trial::activations)) return Operations::activation_backward(x, function, gated, out_grad, x_grad);
    runtime_.launch({gpu::ActivationBackward{matrix(x), matrix(out_grad), matrix(x_grad), function, gated}});
  }

  void weighted_activation_forward(const at::Tensor& x, kernels::Activation function, const at::Tensor& weights,
                                   const at::Tensor& out) const override {
    if (!passes(Trial::activations)) return Operations::weighted_activation_forward(x, function, weights, out);
    runtime_.launch({gpu::ActivationForward{matrix(x), matrix(out), function, is_gated(x, out), elements(weights)}});
  }

  void weighted_activation_backward(const at::Tensor& x, kernels::Activation function, const at::Tensor& weights,
                                    const at::Tensor& out_grad, const at::Tensor& weights_grad) const override {
    if (!passes(Trial::activations))
      return Operations::weighted_activation_backward(x, function, weights, out_grad, weights_grad);
    runtime_.launch({gpu::ActivationBackward{matrix(x), matrix(out_grad), matrix(x), function, is_gated(x, out_grad),
                                             elements(weights), elements(weights_grad)}});
  }

  void attend_to_cache(const Attention& attention, const CachedKeys& past, const at::Tensor& out) const override {
    if (!passes(Trial::cached_attention)) return Operations::attend_to_cache(attention, past, out);
    constexpr int64_t teams_that_fill_a_gpu = 2048;
    const int64_t size = attention.head_dim, heads = out.numel() / size;
    const int64_t keys = std::ranges::max(past.on_host, {}, &kernels::PastKeys::count).count();
    const int64_t splits =
        std::min(divide_rounding_up(keys, gpu::AttendToCache::tile_keys),
                 divide_rounding_up(teams_that_fill_a_gpu, out.size(0) * attention.k.size(1) / size));
    const at::Tensor weighted = out.new_empty({heads, splits, size}, at::kFloat),
                     softmax = out.new_empty({heads, splits, 2}, at::kFloat);
    const gpu::AttentionSplits parts{static_cast<int>(splits), static_cast<int>(size), elements(weighted),
                                     reinterpret_cast<gpu::RunningSoftmax*>(elements(softmax))};
    runtime_.launch({gpu::AttendToCache{matrix(attention.q), matrix(attention.k), matrix(attention.v), parts,
                                        reinterpret_cast<const kernels::PastKeys*>(elements<int32_t>(past.on_device)),
                                        attention.scale, attention.window, attention.cap}});
    runtime_.launch({gpu::JoinSplits{parts, matrix(out), elements(attention.sinks)}});
  }

  void soft_cap(const at::Tensor& out, float cap, float limit) const override {
    if (!passes(Trial::cross_entropy)) return Operations::soft_cap(out, cap, limit);
    runtime_.launch({gpu::SoftCap{matrix(out), cap, limit}});
  }

  void sample(const at::Tensor& logits, const kernels::SamplingOptions& options, const Draws& draws) const override {
    if (!passes(Trial::sampling)) return Operations::sample(logits, options, draws);
    runtime_.launch({gpu::Sample{matrix(logits), options, raw(draws)}});
  }

  void add_sum_of_squares(const at::Tensor& x, double share, const at::Tensor& total) const override {
    if (!passes(Trial::adamw)) return AtenGpuOperations::add_sum_of_squares(x, share, total);
    runtime_.launch({gpu::SumOfSquares{matrix(x.view({1, -1})), share, elements<double>(total)}});
  }

  void cross_entropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                     const kernels::LossOptions& options, const at::Tensor& losses,
                     const at::Tensor& logits_grad) const override {
    if (!passes(Trial::cross_entropy))
      return Operations::cross_entropy(logits, targets, weights, options, losses, logits_grad);
    runtime_.launch({gpu::CrossEntropy{matrix(logits), matrix(logits_grad), elements<int64_t>(targets),
                                       elements(weights), elements(losses), options}});
  }

  void adamw(const kernels::AdamWStep& step, const AdamWTensors& tensors) const override {
    if (!passes(Trial::adamw)) return Operations::adamw(step, tensors);
    runtime_.launch({gpu::AdamW{trained_weights(step, tensors), tensors.master.numel(), elements(tensors.first_moment),
                                elements(tensors.second_moment)}});
  }

  void adamw_8bit(const kernels::AdamWStep& step, const AdamWTensors& tensors) const override {
    if (!passes(Trial::adamw_8bit)) return Operations::adamw_8bit(step, tensors);
    runtime_.launch({gpu::AdamW8Bit{trained_weights(step, tensors), tensors.master.size(0), tensors.master.size(1),
                                    byte_moment(tensors.first_moment, tensors.first_scales),
                                    byte_moment(tensors.second_moment, tensors.second_scales)}});
  }

 private:
  bool has_grouped_matmuls() const override {
    return AtenGpuOperations::has_grouped_matmuls() && passes(Trial::grouped_matmuls);
  }

  // `more` are the kernel's further fields.
  template <class... More>
  void launch_norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out, const More&... more) const {
    with_team_for(norm, [&]<class Size>(Size) {
      runtime_.launch({gpu::NormForward<Size::value>{matrix(x), matrix(out), raw(norm), more...}});
    });
  }

  void launch_norm_backward(const at::Tensor& x, const Norm& norm, const gpu::Rotation& rotation,
                            const at::Tensor& out_grad, const at::Tensor& x_grad, bool accumulate,
                            const at::Tensor& weight_grad, const at::Tensor& bias_grad) const {
    with_team_for(norm, [&]<class Size>(Size) {
      gpu::NormBackward<Size::value> kernel{matrix(x), matrix(out_grad), matrix(x_grad),
                                            raw(norm), accumulate,       rotation};
      const auto shares_of = [&](const at::Tensor& gradient) {
        return gradient.defined() ? gradient.new_empty({kernel.tasks(), gradient.size(0)}) : at::Tensor();
      };
      const at::Tensor weight_shares = shares_of(weight_grad), bias_shares = shares_of(bias_grad);
      kernel.weight_shares = elements(weight_shares);
      kernel.bias_shares = elements(bias_shares);
      runtime_.launch({kernel});
      if (weight_grad.defined()) add_column_sums(weight_shares, weight_grad);
      if (bias_grad.defined()) add_column_sums(bias_shares, bias_grad);
    });
  }

  // Whether the kernels of `trial` may run. The process's first call runs it, through these same methods.
  bool passes(Trial trial) const {
    static std::map<std::tuple<int, at::ScalarType, Trial>, bool> verdicts;  // By GPU. A run's models share them.
    bool may_run = true;
    if (checked_type_) {
      const auto [verdict, is_first] = verdicts.try_emplace({device_.index(), *checked_type_, trial}, true);
      if (is_first) verdict->second = agrees_with_reference(trial, *this, device_, *checked_type_);
      may_run = verdict->second;
    }
    trace_kernel(may_run ? "drover_gpu" : "reference");
    return may_run;
  }

  const backend::GpuRuntime& runtime_;
  std::optional<at::ScalarType> checked_type_;
  at::Device device_ = runtime_.current();
  mutable at::Tensor code_values_;
};

}  // namespace

std::unique_ptr<Operations> make_gpu_operations(const backend::GpuRuntime& runtime,
                                                std::optional<at::ScalarType> checked_type) {
  const backend::GpuProperties properties = runtime.properties(runtime.current().index());
  if (runtime.has_kernels()) return std::make_unique<KernelOperations>(runtime, properties, checked_type);
  return std::make_unique<AtenGpuOperations>(properties, nullptr);
}

}  // namespace drover::ops
