// Hands tensors' memory to the kernels of kernels/gpu.
#include "kernels/gpu/kernels.h"
#include "ops/gpu_operations.h"
#include "ops/raw_views.h"
#include "ops/upload.h"

namespace drover::ops {
namespace {

namespace gpu = kernels::gpu;

gpu::TrainedWeights trained_weights(const kernels::AdamWStep& step, const AdamWTensors& tensors) {
  return {step, elements(tensors.master), elements(tensors.gradient), working_copy(tensors)};
}

class KernelOperations final : public AtenGpuOperations {
 public:
  KernelOperations(const GpuRuntime& runtime, const GpuProperties& properties)
      : AtenGpuOperations(properties), runtime_(runtime) {}

  void dequantise(kernels::Quantisation kind, const at::Tensor& rows, const at::Tensor& out) const override {
    runtime_.launch({gpu::Dequantise{kind, elements<uint8_t>(rows), matrix(out)}});
  }

  void dropout_add(const at::Tensor& x, const at::Tensor& residual, const Dropout& dropout,
                   const at::Tensor& out) const override {
    runtime_.launch({gpu::DropoutAdd{matrix(x), matrix(residual), matrix(out), raw(dropout)}});
  }

  void norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out) const override {
    runtime_.launch({gpu::NormForward{matrix(x), matrix(out), raw(norm)}});
  }

  void norm_backward(const at::Tensor& x, const Norm& norm, const at::Tensor& out_grad, const at::Tensor& x_grad,
                     bool accumulate, const at::Tensor& weight_grad, const at::Tensor& bias_grad) const override {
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
    runtime_.launch({gpu::Rotary{matrix(x), static_cast<int>(head_size), static_cast<int>(cos.size(1)), elements(cos),
                                 elements(sin), inverse}});
  }

  void activation_forward(const at::Tensor& x, kernels::Activation function, bool gated,
                          const at::Tensor& out) const override {
    runtime_.launch({gpu::ActivationForward{matrix(x), matrix(out), function, gated}});
  }

  void activation_backward(const at::Tensor& x, kernels::Activation function, bool gated, const at::Tensor& out_grad,
                           const at::Tensor& x_grad) const override {
    runtime_.launch({gpu::ActivationBackward{matrix(x), matrix(out_grad), matrix(x_grad), function, gated}});
  }

  void attend_to_past(const Attention& attention, std::span<const kernels::PastKeys> past,
                      const at::Tensor& out) const override {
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
    runtime_.launch({gpu::CrossEntropy{matrix(logits), matrix(logits_grad), elements<int64_t>(targets),
                                       elements(weights), elements(losses), options}});
  }

  void adamw(const kernels::AdamWStep& step, const AdamWTensors& tensors) const override {
    runtime_.launch({gpu::AdamW{trained_weights(step, tensors), tensors.master.numel(), elements(tensors.first_moment),
                                elements(tensors.second_moment)}});
  }

  void adamw_8bit(const kernels::AdamWStep& step, const AdamWTensors& tensors) const override {
    runtime_.launch({gpu::AdamW8Bit{trained_weights(step, tensors), tensors.master.size(0), tensors.master.size(1),
                                    byte_moment(tensors.first_moment, tensors.first_scales),
                                    byte_moment(tensors.second_moment, tensors.second_scales)}});
  }

 private:
  const GpuRuntime& runtime_;
};

}  // namespace

std::unique_ptr<Operations> make_gpu_operations(const GpuRuntime& runtime) {
  const GpuProperties properties = runtime.properties(runtime.current().index());
  if (runtime.has_kernels()) return std::make_unique<KernelOperations>(runtime, properties);
  return std::make_unique<AtenGpuOperations>(properties);
}

}  // namespace drover::ops
