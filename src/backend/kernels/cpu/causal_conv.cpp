// The depthwise causal convolution. A task is a stripe of channels, whose taps and sums stay in the nearest cache.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/causal_conv.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t stripe = 256;

// Calls body(first channel, channels, weights, memory) for each stripe. `weights` has a row for each shift, from the
// token's own tap back. `memory` has as many rows and one more, of zeros.
template <class Body>
void for_each_stripe(const Convolution& convolution, const Matrix& x, const Body& body) {
  const int64_t taps = convolution.taps, stripes = divide_up(x.columns, stripe), floats = (2 * taps + 1) * stripe;
  const int threads = threads_for(stripes, x.rows * stripe);
  float* const memory = scratch(threads * floats);
  for_each_task(threads, stripes, [&](int thread, int64_t task) HWY_ATTR {
    const int64_t first = task * stripe, count = std::min(stripe, x.columns - first);
    float* const weights = memory + thread * floats;
    std::fill_n(weights, floats, 0.0F);
    for (int64_t channel = 0; channel < count; ++channel) {
      for (int64_t shift = 0; shift < taps; ++shift)
        weights[shift * stripe + channel] = convolution.weight[(first + channel + 1) * taps - 1 - shift];
    }
    body(first, count, weights, weights + taps * stripe);
  });
}

// Calls body(token, before, after) for each token, with how many taps reach back, and forward, within its document.
template <class Body>
HWY_INLINE void for_each_token(const Convolution& convolution, const Body& body) {
  for (int64_t start = 0; const int32_t end : convolution.document_starts) {
    for (int64_t token = start; token < end; ++token)
      body(token, std::min(convolution.taps, token - start + 1), std::min(convolution.taps, end - token));
    start = end;
  }
}

// sums += factors x row
HWY_INLINE void add_products(const float* factors, const Row row, int64_t size, float* sums) {
  for_each_vector(size, [&](int64_t at, int64_t count) DROVER_INLINE {
    store(hn::MulAdd(load(factors + at), row.get(at, count), load(sums + at)), sums + at);
  });
}

void convolve(const Convolution& convolution, const float* bias, const Matrix& x, const Matrix& out) {
  for_each_stripe(convolution, x, [&](int64_t first, int64_t count, const float* weights, float* sums) HWY_ATTR {
    for_each_token(convolution, [&](int64_t token, int64_t before, int64_t /*after*/) DROVER_INLINE {
      bias != nullptr ? std::copy_n(bias + first, count, sums) : std::fill_n(sums, count, 0.0F);
      for (int64_t shift = 0; shift < before; ++shift)
        add_products(weights + shift * stripe, Row(x, token - shift, first), count, sums);
      copy_block(float_matrix(sums, 1, count, stripe), block_of(out, token, 1, first, count));
    });
  });
}

void convolve_backward(const Convolution& convolution, const Matrix& x, const Matrix& out_grad, const Matrix& x_grad,
                       float* weight_grad, float* bias_grad) {
  const int64_t taps = convolution.taps;
  for_each_stripe(convolution, x, [&](int64_t first, int64_t count, const float* weights, float* memory) HWY_ATTR {
    float* const row = memory + taps * stripe;
    const Matrix as_matrix = float_matrix(row, 1, count, stripe);
    for_each_token(convolution, [&](int64_t token, int64_t before, int64_t after) DROVER_INLINE {
      std::fill_n(row, count, 0.0F);
      for (int64_t shift = 0; shift < after; ++shift)
        add_products(weights + shift * stripe, Row(out_grad, token + shift, first), count, row);
      copy_block(as_matrix, block_of(x_grad, token, 1, first, count));
      if (weight_grad == nullptr) return;
      copy_block(block_of(out_grad, token, 1, first, count), as_matrix);
      for (int64_t shift = 0; shift < before; ++shift)
        add_products(row, Row(x, token - shift, first), count, memory + shift * stripe);
    });
    for (int64_t channel = 0; channel < count && weight_grad != nullptr; ++channel) {
      for (int64_t shift = 0; shift < taps; ++shift)
        weight_grad[(first + channel + 1) * taps - 1 - shift] += memory[shift * stripe + channel];
    }
  });
  if (bias_grad != nullptr) add_column_sums(out_grad, bias_grad);
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(convolve);
HWY_EXPORT(convolve_backward);

void causal_conv_forward(const Convolution& convolution, const float* bias, const Matrix& x, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(convolve)(convolution, bias, x, out);
}

void causal_conv_backward(const Convolution& convolution, const Matrix& x, const Matrix& out_grad, const Matrix& x_grad,
                          float* weight_grad, float* bias_grad) {
  HWY_DYNAMIC_DISPATCH(convolve_backward)(convolution, x, out_grad, x_grad, weight_grad, bias_grad);
}

}  // namespace drover::kernels::cpu
#endif
