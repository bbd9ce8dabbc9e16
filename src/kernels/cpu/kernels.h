// The CPU kernels. Each spreads itself over OpenMP's threads, and gives the same bits whenever it is run with the same
// number of threads on the same instruction set. Any size may be 0. Scratch memory is kept from call to call.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/dropout.h"
#include "kernels/quantised.h"
#include "kernels/types.h"

namespace drover::kernels::cpu {

// Whether this processor multiplies bf16 faster than fp32. Without that, bf16 products widen their operands first.
bool has_fast_bf16();
// Whether it takes oneDNN for that, which generates code as it goes.
bool uses_onednn();

// Highway's names for the SIMD targets that are compiled in and that this processor runs, best first.
std::vector<std::string> simd_targets();
// Makes every kernel use one of them, and products take the paths that they would on such a processor. For tests.
void use_simd_target(const std::string& name);

struct ProductOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;      // Add to `out`.
  float scale = 1;              // Of the product alone.
  const float* bias = nullptr;  // [out.columns]
};

// out = scale * a b + bias, summed in fp32. `a` and `b` have one element type, and `out` has that or fp32.
void product(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options);

// out = dropout(x) + residual, in any mix of element types. `residual` may have no data, and `out` may be either input.
void dropout_add(const Matrix& x, const Matrix& residual, const Dropout& dropout, const Matrix& out);

// sums[column] += the sum of that column.
void add_column_sums(const Matrix& x, float* sums);

void norm_forward(const Matrix& x, const Norm& norm, const Matrix& out);
// Works out the statistics again from `x`. Writes or, with `accumulate`, adds to `x_grad`, which may be `out_grad`.
// Adds to `weight_grad` and `bias_grad`; either may be null.
void norm_backward(const Matrix& x, const Norm& norm, const Matrix& out_grad, const Matrix& x_grad, bool accumulate,
                   float* weight_grad, float* bias_grad);

// Turns, in place, each of a head's first `pairs` elements with the one `pairs` further on. `cos` and `sin` are [rows,
// pairs]. `inverse` turns the other way, which is the backward pass.
void rotary(const Matrix& x, int64_t head_size, int64_t pairs, const float* cos, const float* sin, bool inverse);

// out = f(x), or if `gated`, f(first half of x's columns) * (second half).
void activation_forward(const Matrix& x, Activation function, bool gated, const Matrix& out);
// `x_grad` may be `x`.
void activation_backward(const Matrix& x, Activation function, bool gated, const Matrix& out_grad,
                         const Matrix& x_grad);

// Causal attention within each document. q and out are [tokens, heads * head_size], k and v are
// [tokens, key_value_heads * head_size], all of one element type. Query head h reads key head
// h / (heads / key_value_heads).
struct Attention {
  Matrix q, k, v;
  int64_t head_size = 0;
  float scale = 1;
  int64_t window = 0;                        // A query sees this many keys, its own included; 0 for all.
  std::span<const int32_t> document_starts;  // From 0 to tokens.
  Dropout dropout;                           // On the probabilities.
  float cap = 0;                             // Scaled scores become cap x tanh(score / cap); 0 for none.
};

// `log_sum_exp` is [tokens, heads], of the scaled scores.
void attention_forward(const Attention& attention, const Matrix& out, float* log_sum_exp);
void attention_backward(const Attention& attention, const Matrix& out, const float* log_sum_exp, const Matrix& out_grad,
                        const Matrix& q_grad, const Matrix& k_grad, const Matrix& v_grad);

// For generation: `k` and `v` are a cache, of which each query sees its `past`. Documents and dropout do not apply.
void attend_to_past(const Attention& attention, std::span<const PastKeys> past, const Matrix& out);

// For each row of fp32 logits z, with L its log-sum-exp and e the label smoothing:
//   losses[row] = L - (1 - e) z[target] - e mean(z) + z_loss L^2
// If `logits_grad` has data it gets the gradient of weights[row] * losses[row]; as fp32 it may be `logits`.
void cross_entropy(const Matrix& logits, const int64_t* targets, const float* weights, const LossOptions& options,
                   float* losses, const Matrix& logits_grad);

double sum_of_squares(const float* values, int64_t count);

// One step of torch.optim.AdamW. In the same pass it zeroes `gradient`, and writes the new weights as bf16 to
// `working_copy` unless that is null.
void adamw(const AdamWStep& step, int64_t count, float* weight, float* gradient, float* first_moment,
           float* second_moment, void* working_copy);

// The same. The update uses the new moments before they are rounded.
void adamw_8bit(const AdamWStep& step, int64_t rows, int64_t columns, float* weight, float* gradient,
                const ByteMoment& first, const ByteMoment& second, void* working_copy);

// `rows` has one for each of `out`'s, without gaps.
void dequantise(Quantisation kind, const uint8_t* rows, const Matrix& out);

}  // namespace drover::kernels::cpu
