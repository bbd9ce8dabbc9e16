// The operations that models are made of. Layers allocate, view and copy tensors themselves; all their arithmetic is
// here.
//
// This class holds the reference kernels, which are written in ATen and run on any device. A device's subclass
// overrides those that it has a fused kernel for. backend/kernels/cpu/kernels.h gives the exact arithmetic of each. No
// result's shape depends on a tensor's values, so a dry run (dry_run.h) can follow a layer without data.
//
// Matrices are [tokens, features], fp32, bf16 or fp16, and may be column slices of a wider one. Gradients of weights
// are fp32, are added to, and are skipped if undefined.
#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <functional>
#include "backend/device/device_kind.h"
#include "backend/kernels/lookahead.h"
#include "backend/kernels/quantised.h"
#include "backend/kernels/types.h"
#include "base/range.h"
#include "config/objective_config.h"
#include "config/qat_config.h"

namespace drover::ops {

// A matmul that is added to some columns of a larger one, before its scale. LoRA's B is one.
struct LowRank {
  at::Tensor a, b;
  int64_t first_column = 0;

  at::Tensor columns_of(const at::Tensor& out) const { return out.narrow(1, first_column, b.size(-1)); }
};

struct MatmulOptions {
  bool accumulate = false;
  float scale = 1;
  at::Tensor bias;
  bool is_recomputed = false;         // It repeats the forward pass, so its FLOPs are not counted.
  std::span<const LowRank> low_rank;  // In the order of their columns, which do not overlap.
};

struct Dropout {
  float probability = 0;
  uint32_t site = 0;
  at::Tensor token_keys;  // int32 [tokens]
  uint32_t first_head = 0;
  uint32_t first_column = 0;
};

struct Norm {
  float epsilon = 0;
  bool subtract_mean = false;
  at::Tensor weight;  // Its size is the width of the groups that are normalised.
  at::Tensor bias;
};

struct Attention {
  at::Tensor q, k, v;
  int64_t head_dim = 0;
  float scale = 1;
  int64_t window = 0;
  std::span<const int32_t> document_starts;
  Dropout dropout;
  float cap = 0;
  // fp32 [heads], or undefined: one more score in each softmax, which has no value. `attend_to_cache` applies them.
  // The other kernels leave that to `join_sinks`.
  at::Tensor sinks;
  kernels::Lookahead lookahead;
};

// A linear recurrence. Each head has a state S of [key_dim, value_dim], and for each token:
//   S = exp(log_decay) S;   S += k (beta u)^T;   out = S^T q + skip v
// In Mamba-2, u is v. In the gated delta rule, u is v - S^T k. Value heads share key heads, as in attention.
struct Scan {
  at::Tensor q, k, v;
  int64_t key_dim = 0;
  at::Tensor log_decay, beta;  // fp32 [tokens, heads]
  at::Tensor skip;             // fp32 [heads], or undefined.
  bool is_delta_rule = false;
  std::span<const int32_t> document_starts;

  int64_t heads() const { return beta.size(1); }
  int64_t value_dim() const { return v.size(1) / heads(); }
};

constexpr int64_t reference_scan_chunk = 64;  // Tokens.

// Each is like the operand of that name.
struct ScanGradients {
  at::Tensor q, k, v, log_decay, beta;

  static ScanGradients empty_for(const Scan& scan);
};

// size = clamp(softplus(x + bias), least, most), and log_decay = -exp(a_log) size.
struct TimeStepInputs {
  at::Tensor x;            // [tokens, heads]
  at::Tensor bias, a_log;  // fp32 [heads]
  float least = 0, most = INFINITY;
};

// Both are fp32 [tokens, heads].
struct TimeSteps {
  at::Tensor size, log_decay;
};

// xIELU(x) = beta x + softplus(alpha_p) x^2 where x > 0, and elsewhere
//            beta x + (beta + softplus(alpha_n)) (expm1(min(x, epsilon)) - x).
struct Xielu {
  at::Tensor alpha_p, alpha_n, beta, epsilon;  // fp32 [1]
};

struct QueryKeyValue {
  at::Tensor q, k, v;
};

struct AdamWTensors {
  at::Tensor master, gradient, first_moment, second_moment;
  at::Tensor weight;  // The copy that layers compute with; may be the master.
  // For `adamw_8bit`, whose moments are the codes of a matrix, as backend/kernels/quantised.h has them.
  at::Tensor first_scales, second_scales;
};

enum class Operand { values, gradient };

// values x scale, which is an fp32 scalar. The values may be padded with rows and columns of zeros.
struct Fp8Matrix {
  at::Tensor values, scale;
};

// Consecutive groups of a matrix's rows, such as each expert's tokens. Rows after the last group belong to none.
struct RowGroups {
  at::Tensor ends;                       // int32 [groups], on the device.
  int64_t most_rows = 0;                 // Upper bounds that are known without data: of all groups together,
  int64_t most_in_group = 0;             // and of one.
  mutable std::vector<int32_t> on_host;  // `ends`, once `Operations::ends_on_host` has read them.
};

struct RopeInputs {
  at::Tensor positions;    // int64 [tokens], or [tokens, pairs] where pairs follow different axes.
  at::Tensor frequencies;  // fp32 [1, pairs], or for LongRoPE [2, pairs].
  float magnitude = 1;
  // These tokens take the second row of the frequencies.
  std::vector<Range> long_tokens;
};

// Both are fp32 [tokens, pairs].
struct RopeTable {
  at::Tensor cos, sin;
};

// For each query, the rows of a KV cache that it sees.
struct CachedKeys {
  CachedKeys() = default;
  CachedKeys(std::vector<kernels::PastKeys> keys, at::Device device);

  void add_own_key();  // To each. Nothing is copied to the device.

  std::vector<kernels::PastKeys> on_host;
  at::Tensor on_device;  // The same as int32 [queries, 4].
};

// As kernels::Draws: two of int64, one of int32 and one of fp64.
struct Draws {
  at::Tensor keys, indices, tokens, entropies;
};

// Ids in a vocabulary of which this rank may have only some rows.
struct Lookup {
  at::Tensor ids;                // int64 [tokens]
  std::optional<Range> own_ids;  // Unset if it has all.

  at::Tensor rows() const;          // int64 [tokens]; arbitrary for another rank's id.
  at::Tensor is_elsewhere() const;  // bool [tokens, 1]
};

struct TopK {
  at::Tensor values, indices;  // [rows, k]
};

// Only the experts of a token's best groups may be chosen. A group's score is the sum of its best `scores_summed`.
struct ExpertGroups {
  int64_t count = 1;
  int64_t per_token = 1;
  int64_t scores_summed = 2;

  bool operator==(const ExpertGroups&) const = default;
};

// A choice is one token's pick of one expert, and is numbered token x k + its rank among the token's k.
struct SortedChoices {
  at::Tensor order;   // int64 [choices]: the choices, sorted by expert. Dropped ones come last.
  at::Tensor places;  // int64 [choices]: where each stands in `order`, or -1 if it is dropped.
  at::Tensor ends;    // int32 [experts]: where each expert's choices end.
};

// Where each rank has some columns of a matrix: stacks what they all computed from theirs, along a new first dimension.
using OfAllRanks = std::function<at::Tensor(const at::Tensor& own)>;

class Operations {
 public:
  virtual ~Operations() = default;

  // out = scale * a b + bias. `a` and `b` may be transposed views.
  virtual void matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
                      const MatmulOptions& options) const;
  // The same for a block's linear layer, which rounds both operands to fp8 if `multiplies_in_fp8`.
  virtual void layer_matmul(const at::Tensor& a, Operand kind_of_a, const at::Tensor& b, const at::Tensor& out,
                            const MatmulOptions& options) const;
  // Its largest magnitude becomes the format's. Gradients get e5m2's range, and values e4m3's precision.
  virtual Fp8Matrix cast_to_fp8(const at::Tensor& x, Operand kind) const;
  // It takes the transpose of `b`, and no low-rank terms.
  virtual void scaled_matmul(const Fp8Matrix& a, const Fp8Matrix& b_transposed, const at::Tensor& out,
                             const MatmulOptions& options) const;
  // Each group of the rows of `a` goes with its own matrix: `b`, and that of each low-rank term, is [groups, depth,
  // columns]. The result's other rows are arbitrary. It takes no bias, and does not accumulate.
  virtual at::Tensor grouped_matmul(const at::Tensor& a, const at::Tensor& b, const RowGroups& groups,
                                    const MatmulOptions& options) const;
  // gradient[group] += scale x out_grad^T x, over that group's rows.
  virtual void grouped_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x, const RowGroups& groups,
                                       float scale, const at::Tensor& gradient) const;
  // `rows` is uint8, as backend/kernels/quantised.h has them.
  virtual void dequantise(kernels::Quantisation kind, const at::Tensor& rows, const at::Tensor& out) const;
  // out = dropout(x) + residual, which may be undefined.
  virtual void dropout_add(const at::Tensor& x, const at::Tensor& residual, const Dropout& dropout,
                           const at::Tensor& out) const;
  // NEFTune's, within alpha / sqrt(the document's length x columns). `out` is fp32, and has the `rows` of the
  // documents' tokens. It draws from the keys of `draws`.
  virtual void add_noise(const Dropout& draws, double alpha, std::span<const int32_t> document_starts,
                         const Range& rows, const at::Tensor& out) const;
  virtual void add_column_sums(const at::Tensor& x, const at::Tensor& sums) const;

  virtual void norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out) const;
  virtual void norm_backward(const at::Tensor& x, const Norm& norm, const at::Tensor& out_grad,
                             const at::Tensor& x_grad, bool accumulate, const at::Tensor& weight_grad,
                             const at::Tensor& bias_grad) const;

  // In place. `cos` and `sin` are [tokens, pairs], for the first pairs of each head.
  virtual void rotary(const at::Tensor& x, int64_t head_dim, const at::Tensor& cos, const at::Tensor& sin,
                      bool inverse) const;

  // Each of these is two operations above, which a kernel can do in one pass over memory.
  // sum = dropout(update) + residual, and out = norm(sum).
  virtual void add_norm_forward(const at::Tensor& update, const at::Tensor& residual, const Dropout& dropout,
                                const at::Tensor& sum, const Norm& norm, const at::Tensor& out) const;
  // A norm of each head, and then RoPE. The backward pass turns the gradient of `out` into that of `x`.
  virtual void norm_rotary_forward(const at::Tensor& x, const Norm& norm, const RopeTable& rope,
                                   const at::Tensor& out) const;
  virtual void norm_rotary_backward(const at::Tensor& x, const Norm& norm, const RopeTable& rope,
                                    const at::Tensor& gradient, const at::Tensor& weight_grad,
                                    const at::Tensor& bias_grad) const;

  virtual void activation_forward(const at::Tensor& x, kernels::Activation function, bool gated,
                                  const at::Tensor& out) const;
  virtual void activation_backward(const at::Tensor& x, kernels::Activation function, bool gated,
                                   const at::Tensor& out_grad, const at::Tensor& x_grad) const;

  // The backward pass writes the gradient of `x` over `x`.
  void xielu_forward(const at::Tensor& x, const Xielu& xielu, const at::Tensor& out) const;
  void xielu_backward(const at::Tensor& x, const Xielu& xielu, const at::Tensor& out_grad,
                      const at::Tensor& alpha_p_grad, const at::Tensor& alpha_n_grad) const;

  // With each row of the result times its weight, and gated if `x` is the wider. The weights and their gradient are
  // fp32 [rows, 1]. The gradient is written, not added to, and that of `x` is written over `x`.
  virtual void weighted_activation_forward(const at::Tensor& x, kernels::Activation function, const at::Tensor& weights,
                                           const at::Tensor& out) const;
  virtual void weighted_activation_backward(const at::Tensor& x, kernels::Activation function,
                                            const at::Tensor& weights, const at::Tensor& out_grad,
                                            const at::Tensor& weights_grad) const;

  // `log_sum_exp` is fp32 [tokens, heads].
  virtual void attention_forward(const Attention& attention, const at::Tensor& out,
                                 const at::Tensor& log_sum_exp) const;
  // The same into a new matrix, which saves a copy where a kernel allocates its own result.
  virtual at::Tensor attention_output(const Attention& attention, const at::Tensor& log_sum_exp) const;
  virtual void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                                  const at::Tensor& out_grad, const QueryKeyValue& gradients) const;
  // Changes the results of a forward pass to those with sinks, from which the backward pass is then right as it is.
  void join_sinks(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp) const;
  void add_sinks_gradient(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const at::Tensor& sinks_grad) const;
  // For generation: `k` and `v` are a cache, of which each query sees its `past`.
  virtual void attend_to_cache(const Attention& attention, const CachedKeys& past, const at::Tensor& out) const;

  // A depthwise convolution in which a token sees itself and those before it in its document. `weight` is fp32
  // [channels, 1, kernel size], as torch.nn.Conv1d's. Both return a matrix like `x`; the second is the gradient of `x`.
  virtual at::Tensor causal_conv_forward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                         const at::Tensor& weight, const at::Tensor& bias) const;
  virtual at::Tensor causal_conv_backward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                          const at::Tensor& weight, const at::Tensor& out_grad,
                                          const at::Tensor& weight_grad, const at::Tensor& bias_grad) const;

  // Returns a matrix like `v`. Each document's state starts at zero, unless there are `states`: fp32 [documents, heads
  // x key_dim x value_dim], which it starts from and replaces.
  virtual at::Tensor scan_forward(const Scan& scan, const at::Tensor& states) const;
  virtual ScanGradients scan_backward(const Scan& scan, const at::Tensor& out_grad, const at::Tensor& skip_grad) const;
  TimeSteps time_steps(const TimeStepInputs& inputs) const;
  // Returns the gradient of `x`. That of `size` may be undefined.
  at::Tensor time_steps_backward(const TimeStepInputs& inputs, const TimeSteps& gradients, const at::Tensor& bias_grad,
                                 const at::Tensor& a_log_grad) const;

  virtual RopeTable rope_table(const RopeInputs& inputs) const;
  // 1 + beta x log(1 + floor(position / period)): fp32 [tokens, 1].
  at::Tensor position_scales(const at::Tensor& positions, float beta, int64_t period) const;
  // Rounds each group of a row to the values that `format` can hold. With `has_tensor_scale`, NVFP4's outer scale is
  // that of all of `x`, and otherwise each row's own.
  virtual void fake_quantise(config::QatFormat format, int64_t group_size, bool has_tensor_scale, const at::Tensor& x,
                             const at::Tensor& out) const;

  // Element-wise. `x` and `factor` are broadcast.
  void add(const at::Tensor& x, const at::Tensor& out) const;  // out += x
  void scale(const at::Tensor& out, double factor) const;
  void scale(const at::Tensor& out, const at::Tensor& factor) const;
  at::Tensor multiply(const at::Tensor& x, const at::Tensor& factor) const;

  at::Tensor column_sums(const at::Tensor& x) const;  // [columns]
  at::Tensor row_norms(const at::Tensor& x) const;    // fp32 [rows]
  // `low` and `high` are fp32 [1]. The backward pass zeroes `gradient` where `x` was outside them.
  at::Tensor clamp(const at::Tensor& x, const at::Tensor& low, const at::Tensor& high) const;
  void clamp_backward(const at::Tensor& x, const at::Tensor& low, const at::Tensor& high,
                      const at::Tensor& gradient) const;
  at::Tensor divide(const at::Tensor& x, const at::Tensor& divisor) const;
  at::Tensor one_hot(const at::Tensor& ids, const at::Tensor& known) const;  // fp32 [ids, known]
  // out = limit x tanh(out / cap), in place, and its derivative from that result.
  virtual void soft_cap(const at::Tensor& out, float cap, float limit) const;
  at::Tensor soft_cap_slope(const at::Tensor& capped, float limit) const;
  at::Tensor softmax(const at::Tensor& x) const;
  at::Tensor softmax_backward(const at::Tensor& probabilities, const at::Tensor& out_grad) const;  // Over `out_grad`.
  TopK top_k(const at::Tensor& x, int64_t k) const;

  // Rows by index, which is int64.
  virtual at::Tensor gather_rows(const at::Tensor& x, const at::Tensor& index) const;
  at::Tensor gather_rows_or_zeros(const at::Tensor& x, const at::Tensor& index) const;  // Zeros for an index of -1.
  // Each row of the fp32 `out` is the sum of the rows of `x` that its row of `index` lists. It skips an index of -1.
  virtual void sum_gathered_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const;
  void scatter_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const;
  void scatter_add_rows(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const;
  at::Tensor gather_columns(const at::Tensor& x, const at::Tensor& index) const;
  void scatter_add_columns(const at::Tensor& x, const at::Tensor& index, const at::Tensor& out) const;
  // Another rank's id gets zeros. The backward pass overwrites `out_grad`, and skips `padding_id`.
  at::Tensor embedding_forward(const Lookup& lookup, const at::Tensor& weight) const;
  void embedding_backward(const Lookup& lookup, std::optional<int64_t> padding_id, const at::Tensor& out_grad,
                          const at::Tensor& weight_grad) const;

  // Routing. `choices` is int64 [tokens, k], the top-k experts. `sequences` are ranges of those tokens.
  // The best `k` by their `scores` plus `bias`, which is fp32 [experts] or undefined.
  at::Tensor choose_experts(const at::Tensor& scores, const at::Tensor& bias, int64_t k,
                            const ExpertGroups& groups) const;
  // Each choice's weight, fp32 [choices, 1], and the gradient of `scores` from that of the weights. With an `epsilon`,
  // a token's weights are divided by their sum plus that.
  at::Tensor choice_weights(const at::Tensor& scores, const at::Tensor& choices, std::optional<float> epsilon) const;
  at::Tensor choice_weights_backward(const at::Tensor& scores, const at::Tensor& choices, std::optional<float> epsilon,
                                     const at::Tensor& weights_grad) const;
  // fp32 [sequences, experts]
  at::Tensor count_choices(const at::Tensor& choices, std::span<const Range> sequences, int64_t experts) const;
  // `room` is fp32 [sequences, experts]. Once an expert's is used up, its later choices become the number of experts.
  at::Tensor drop_over_capacity(const at::Tensor& choices, std::span<const Range> sequences,
                                const at::Tensor& room) const;
  SortedChoices sort_choices(const at::Tensor& choices, int64_t experts) const;
  at::Tensor tokens_of_choices(const at::Tensor& order, int64_t k) const;
  // int64 [rows]: each one's group. Rows after the last group get the number of groups.
  virtual at::Tensor group_of_rows(const RowGroups& groups, int64_t rows) const;
  // Keys with which dropout at site 0 gives each group's rows the masks of its own site. `sites` is int32 [groups].
  virtual at::Tensor grouped_dropout_keys(const at::Tensor& keys, const RowGroups& groups,
                                          const at::Tensor& sites) const;
  // Waits for the device, the first time.
  virtual std::span<const int32_t> ends_on_host(const RowGroups& groups) const;

  // A linear layer of one or two outputs, as fp32 sums of elements whatever the matmuls' type. The backward pass
  // returns the gradient of `x`.
  at::Tensor score_forward(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) const;
  at::Tensor score_backward(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& out_grad,
                            const at::Tensor& weight_grad, const at::Tensor& bias_grad) const;
  // The entropy of each row's softmax, raised to `power`.
  at::Tensor entropy(const at::Tensor& logits, double power) const;

  // Cross-entropy where each rank has some columns of the logits, which these overwrite. The first writes this rank's
  // `statistics`, fp64 [2, tokens, 1], and returns each row's largest logit. The second takes those of all ranks.
  at::Tensor split_cross_entropy_start(const at::Tensor& logits, const Lookup& targets, int64_t vocab_size,
                                       const kernels::LossOptions& options, const at::Tensor& statistics) const;
  virtual void split_cross_entropy_finish(const at::Tensor& logits, const Lookup& targets, int64_t vocab_size,
                                          const kernels::LossOptions& options, const at::Tensor& largest,
                                          const at::Tensor& all_statistics, const at::Tensor& weights,
                                          const at::Tensor& losses, const at::Tensor& logits_grad) const;

  // `logits` is fp32, `targets` int64. `logits_grad` may be undefined, or `logits`.
  virtual void cross_entropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights,
                             const kernels::LossOptions& options, const at::Tensor& losses,
                             const at::Tensor& logits_grad) const;

  // The divergence between each row's softmax at `temperature` and the teacher's: fp32 [rows]. Both matrices are fp32,
  // and are overwritten. With `weights`, `logits` becomes the gradient of the weighted sum.
  at::Tensor divergence(config::Divergence kind, double temperature, const at::Tensor& logits,
                        const at::Tensor& teacher_logits, const at::Tensor& weights, const OfAllRanks& gather) const;

  // Picks a token from each row of the fp32 `logits`, which it may overwrite.
  virtual void sample(const at::Tensor& logits, const kernels::SamplingOptions& options, const Draws& draws) const;

  // Adds `share` of it to the fp64 scalar `total`.
  virtual void add_sum_of_squares(const at::Tensor& x, double share, const at::Tensor& total) const;
  // Also zeroes the gradient and refreshes the weight.
  virtual void adamw(const kernels::AdamWStep& step, const AdamWTensors& tensors) const;
  virtual void adamw_8bit(const kernels::AdamWStep& step, const AdamWTensors& tensors) const;

  bool multiplies_in_fp8 = false;
  backend::DeviceTraits traits;

 protected:
  // For a matmul that has left those terms out.
  void add_low_rank(const at::Tensor& out, const MatmulOptions& options) const;
};

inline bool is_gated(const at::Tensor& x, const at::Tensor& activated) { return x.size(1) != activated.size(1); }

// 0 for the elements that dropout removes and 1 / (1 - p) for the rest: fp32 [heads, tokens, columns], for the columns
// from `first_column`.
at::Tensor dropout_factors(const Dropout& dropout, int64_t heads, int64_t first_column, int64_t columns);

}  // namespace drover::ops
