// What kernels of every device take: views of memory that the caller owns, and plain options.
#pragma once

#include <cstdint>

namespace drover::kernels {

// How elements are stored. Arithmetic is always fp32, and a store rounds to nearest even. Only GPUs take f16.
enum class Element { f32, bf16, f16 };

// A matrix whose rows are contiguous and `stride` elements apart. No alignment is promised.
struct Matrix {
  void* data = nullptr;
  Element element = Element::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
};

// The rows of a KV cache that one query sees, in order: a prompt's, and then those that it has alone.
struct PastKeys {
  int32_t first_shared = 0;
  int32_t shared = 0;
  int32_t first_own = 0;
  int32_t own = 0;

  constexpr int32_t count() const { return shared + own; }
  constexpr int32_t first_seen(int64_t window) const { return window > 0 && window < count() ? count() - window : 0; }
  constexpr int32_t row(int32_t index) const {
    return index < shared ? first_shared + index : first_own + index - shared;
  }
};

// `clamped_swiglu` is gpt-oss's. With g = min(x, limit), it is g sigmoid(alpha g). Where it is gated, it multiplies
// 1 + the other half, clamped to within the limit.
enum class Activation { silu, gelu, gelu_tanh, relu, relu_squared, sigmoid, clamped_swiglu };
constexpr float swiglu_alpha = 1.702F, swiglu_limit = 7;

// A row holds columns / width groups, each normalised alone: one for a whole row, or one for each head.
struct Norm {
  int64_t width = 0;
  float epsilon = 0;
  bool subtract_mean = false;     // LayerNorm; otherwise RMSNorm.
  const float* weight = nullptr;  // [width]
  const float* bias = nullptr;    // [width], or null.
};

// Of contiguous [rows, columns] weights, as backend/kernels/quantised.h has them.
struct ByteMoment {
  uint8_t* codes = nullptr;
  float* scales = nullptr;
};

struct LossOptions {
  float label_smoothing = 0;
  float z_loss = 0;
  float soft_cap = 0;  // The logits are soft_cap x tanh(u / soft_cap), and the gradient is that of u. 0 for none.
};

// They apply in this order, as in transformers.
struct SamplingOptions {
  double temperature = 0;  // 0 takes the first highest logit.
  int64_t top_k = 0;       // 0 for all.
  double top_p = 1;
  double min_p = 0;  // A share of the largest probability. It applies last.
};

// Each has an element for each row of the logits.
struct Draws {
  const int64_t* keys = nullptr;  // The row's random number is random_uniform(key, index).
  const int64_t* indices = nullptr;
  int32_t* tokens = nullptr;    // -1 where a logit is not finite.
  double* entropies = nullptr;  // Of the softmax at that temperature, over all tokens. 0 if it is greedy.
};

struct AdamWStep {
  float learning_rate = 0;
  float beta1 = 0;
  float beta2 = 0;
  float one_minus_beta1 = 0;  // Subtracted in double: in fp32, 1 - 0.999 is off by 1e-5 of itself.
  float one_minus_beta2 = 0;
  float epsilon = 0;
  float weight_decay = 0;
  float bias_correction1 = 1;  // 1 - beta^step
  float bias_correction2 = 1;
  float gradient_scale = 1;  // Clipping.
};

}  // namespace drover::kernels
