// The CPU kernels. Each spreads itself over OpenMP's threads, and gives the same bits whenever it is run with the same
// number of threads on the same instruction set. Any size may be 0. Scratch memory is kept from call to call.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backend/kernels/dropout.h"
#include "backend/kernels/lookahead.h"
#include "backend/kernels/quantised.h"
#include "backend/kernels/types.h"

namespace drover::kernels::cpu {

// Whether this processor multiplies bf16 faster than fp32. Without that, bf16 matmuls widen their operands first.
bool has_fast_bf16();
// Whether it takes oneDNN for that, which generates code as it goes.
bool uses_onednn();

// Highway's names for the SIMD targets that are compiled in and that this processor runs, best first.
std::vector<std::string> simd_targets();
// Makes every kernel use one of them, and matmuls take the paths that they would on such a processor. For tests.
void use_simd_target(const std::string& name);

// Matrices of one shape, `spacing` elements apart.
struct Matrices {
  Matrix first;
  int64_t spacing = 0;
};

// A matmul that is added to some columns of a larger one, before its scale.
struct LowRank {
  Matrix a;
  Matrices b;
  bool transpose_b = false;
  int64_t first_column = 0;

  int64_t columns() const { return transpose_b ? b.first.rows : b.first.columns; }
};

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;            // Add to `out`.
  float scale = 1;                    // Of the matmul alone.
  const float* bias = nullptr;        // [out.columns]
  std::span<const LowRank> low_rank;  // In the order of their columns, which do not overlap.
};

// out = scale * a b + bias, summed in fp32. `a` and `b` have one element type, and `out` has that or fp32.
void matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options);

// The rows of `a` and `out` are in consecutive groups that end at `ends`, and each group has its own `b`.
void grouped_matmul(const Matrix& a, const Matrices& b, std::span<const int32_t> ends, const Matrix& out,
                    const MatmulOptions& options);
// Each group's gradient += scale * out_grad^T x, over its rows.
void grouped_weight_gradient(const Matrix& out_grad, const Matrix& x, std::span<const int32_t> ends, float scale,
                             const Matrices& gradients);

// Each row of `out` is the sum of the rows of `x` that its `terms` indices name, in order. It skips an index of -1.
void sum_gathered_rows(const Matrix& x, const int64_t* index, int64_t terms, const Matrix& out);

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
void rotary(const Matrix& x, int64_t head_dim, int64_t pairs, const float* cos, const float* sin, bool inverse);

// out = f(x), or if `gated`, f(first half of x's columns) * (second half). Each row is then multiplied by its weight.
void activation_forward(const Matrix& x, Activation function, bool gated, const Matrix& out,
                        const float* row_weights = nullptr);
// `x_grad` may be `x`. With weights, it writes their gradient.
void activation_backward(const Matrix& x, Activation function, bool gated, const Matrix& out_grad, const Matrix& x_grad,
                         const float* row_weights = nullptr, float* row_weights_grad = nullptr);

// Attention within each document. q and out are [tokens, heads * head_dim], k and v are
// [tokens, kv_heads * head_dim], all of one element type. Query head h reads key head
// h / (heads / kv_heads).
struct Attention {
  Matrix q, k, v;
  int64_t head_dim = 0;
  float scale = 1;
  int64_t window = 0;                        // A query sees this many keys, its own included; 0 for all.
  std::span<const int32_t> document_starts;  // From 0 to tokens.
  Dropout dropout;                           // On the probabilities.
  float cap = 0;                             // Scaled scores become cap x tanh(score / cap); 0 for none.
  const float* sinks = nullptr;              // For `attend_to_cache`: one more score for each head, which has no value.
  Lookahead lookahead;
};

// `log_sum_exp` is [tokens, heads], of the scaled scores.
void attention_forward(const Attention& attention, const Matrix& out, float* log_sum_exp);
void attention_backward(const Attention& attention, const Matrix& out, const float* log_sum_exp, const Matrix& out_grad,
                        const Matrix& q_grad, const Matrix& k_grad, const Matrix& v_grad);

// For generation: `k` and `v` are a cache, of which each query sees its `past`. Documents and dropout do not apply.
void attend_to_cache(const Attention& attention, std::span<const PastKeys> past, const Matrix& out);

// A depthwise convolution within each document. `weight` is [channels, taps], whose last tap is the token's own.
struct Convolution {
  std::span<const int32_t> document_starts;
  int64_t taps = 0;
  const float* weight = nullptr;
};

// `bias` may be null, and so may the two gradients that are added to.
void causal_conv_forward(const Convolution& convolution, const float* bias, const Matrix& x, const Matrix& out);
void causal_conv_backward(const Convolution& convolution, const Matrix& x, const Matrix& out_grad, const Matrix& x_grad,
                          float* weight_grad, float* bias_grad);

// The linear recurrence of ops::Scan, in fp32.
struct Scan {
  Matrix q, k, v;
  int64_t key_dim = 0;
  int64_t heads = 0;
  const float* log_decay = nullptr;  // [tokens, heads]
  const float* beta = nullptr;
  const float* skip = nullptr;  // [heads], or null.
  bool is_delta_rule = false;
  std::span<const int32_t> document_starts;
};

struct ScanGradients {
  Matrix q, k, v;
  float* log_decay = nullptr;
  float* beta = nullptr;
  float* skip = nullptr;  // Added to, unless it is null.
};

constexpr int64_t scan_chunk = 32;  // Tokens.

// `states` is null, or [documents, heads, key_dim, value_dim].
void scan_forward(const Scan& scan, float* states, const Matrix& out);
void scan_backward(const Scan& scan, const Matrix& out_grad, const ScanGradients& gradients);

// For each row of fp32 logits z, with L its log-sum-exp and e the label smoothing:
//   losses[row] = L - (1 - e) z[target] - e mean(z) + z_loss L^2
// If `logits_grad` has data it gets the gradient of weights[row] * losses[row]; as fp32 it may be `logits`.
void cross_entropy(const Matrix& logits, const int64_t* targets, const float* weights, const LossOptions& options,
                   float* losses, const Matrix& logits_grad);

// x = limit * tanh(x / cap)
void soft_cap(const Matrix& x, float cap, float limit);

// Overwrites the fp32 logits. backend/kernels/sampling.h picks each token.
void sample(const Matrix& logits, const SamplingOptions& options, const Draws& draws);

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
