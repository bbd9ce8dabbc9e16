// Hands tensors' memory to the kernels of kernels/gpu, once each has agreed with its reference.
#include <fmt/format.h>

#include <map>

#include "base/log.h"
#include "base/trace.h"
#include "kernels/gpu/kernels.h"
#include "ops/gpu_operations.h"
#include "ops/raw_views.h"
#include "ops/trials.h"
#include "ops/upload.h"

namespace drover::ops {
namespace {

namespace gpu = kernels::gpu;

gpu::TrainedWeights trained_weights(const kernels::AdamWStep& step, const AdamWTensors& tensors) {
  return {step, elements(tensors.master), elements(tensors.gradient), working_copy(tensors)};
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
  KernelOperations(const GpuRuntime& runtime, const GpuProperties& properties,
                   std::optional<at::ScalarType> checked_type)
      : AtenGpuOperations(properties), runtime_(runtime), checked_type_(checked_type) {}

  void dequantise(kernels::Quantisation kind, const at::Tensor& rows, const at::Tensor& out) const override {
    if (!passes(Trial::dequantising)) return Operations::dequantise(kind, rows, out);
    runtime_.launch({gpu::Dequantise{kind, elements<uint8_t>(rows), matrix(out)}});
  }

  void dropout_add(const at::Tensor& x, const at::Tensor& residual, const Dropout& dropout,
                   const at::Tensor& out) const override {
    if (!passes(Trial::dropout)) return Operations::dropout_add(x, residual, dropout, out);
    runtime_.launch({gpu::DropoutAdd{matrix(x), matrix(residual), matrix(out), raw(dropout)}});
  }

  void norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out) const override {
    if (!passes(Trial::norms)) return Operations::norm_forward(x, norm, out);
    runtime_.launch({gpu::NormForward{matrix(x), matrix(out), raw(norm)}});
  }

  void norm_backward(const at::Tensor& x, const Norm& norm, const at::Tensor& out_grad, const at::Tensor& x_grad,
                     bool accumulate, const at::Tensor& weight_grad, const at::Tensor& bias_grad) const override {
    if (!passes(Trial::norms))
      return Operations::norm_backward(x, norm, out_grad, x_grad, accumulate, weight_grad, bias_grad);
    const auto add_sums = [&](const at::Tensor& terms, const at::Tensor& sums) {
      sums.add_(terms.unflatten(1, {-1, sums.size(0)}).sum(at::IntArrayRef{0, 1}, false, at::kFloat));
    };
    if (bias_grad.defined()) add_sums(out_grad, bias_grad);
    const at::Tensor terms = weight_grad.defined() ? x.new_empty(x.sizes(), at::kFloat) : at::Tensor();
    runtime_.launch(
        {gpu::NormBackward{matrix(x), matrix(out_grad), matrix(x_grad), matrix(terms), raw(norm), accumulate}});
    if (weight_grad.defined()) add_sums(terms, weight_grad);
  }

  void rotary(const at::Tensor& x, int64_t head_size, const at::Tensor& cos, const at::Tensor& sin,
              bool inverse) const override {
    if (!passes(Trial::rotary)) return Operations::rotary(x, head_size, cos, sin, inverse);
    runtime_.launch({gpu::Rotary{matrix(x), static_cast<int>(head_size), static_cast<int>(cos.size(1)), elements(cos),
                                 elements(sin), inverse}});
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

  void attend_to_past(const Attention& attention, std::span<const kernels::PastKeys> past,
                      const at::Tensor& out) const override {
    if (!passes(Trial::cached_attention)) return Operations::attend_to_past(attention, past, out);
    std::vector<int32_t> words;
    for (const kernels::PastKeys& keys : past)
      words.insert(words.end(), {keys.first_shared, keys.shared, keys.first_own, keys.own});
    const at::Tensor uploaded = upload(words, out.device());
    const at::Tensor sums = out.new_empty(out.sizes(), at::kFloat);
    runtime_.launch({gpu::AttendToPast{matrix(attention.q), matrix(attention.k), matrix(attention.v), matrix(sums),
                                       reinterpret_cast<const kernels::PastKeys*>(elements<int32_t>(uploaded)),
                                       attention.head_size, attention.scale, attention.window, attention.cap}});
    out.copy_(sums);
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

  const GpuRuntime& runtime_;
  std::optional<at::ScalarType> checked_type_;
  at::Device device_ = runtime_.current();
};

}  // namespace

std::unique_ptr<Operations> make_gpu_operations(const GpuRuntime& runtime, std::optional<at::ScalarType> checked_type) {
  const GpuProperties properties = runtime.properties(runtime.current().index());
  if (runtime.has_kernels()) return std::make_unique<KernelOperations>(runtime, properties, checked_type);
  return std::make_unique<AtenGpuOperations>(properties);
}

}  // namespace drover::ops
