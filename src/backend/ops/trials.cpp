#include "backend/ops/trials.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include <array>
#include <cmath>

#include "backend/ops/upload.h"

namespace drover::ops {
namespace {

// No size is a multiple of a kernel's step, apart from those that ATen's kernels need to be.
constexpr int64_t tokens = 203, width = 328, head_dim = 64;

// Makes the same tensors for each device, and keeps those that are to be compared.
class Tensors {
 public:
  Tensors(at::Device device, at::ScalarType type, TrialSize size) : device_(device), type_(type), size_(size) {}

  int64_t rows(int64_t thorough, int64_t brief = 2) const { return size_ == TrialSize::brief ? brief : thorough; }

  at::Tensor matrix(int64_t rows, int64_t columns) { return random({rows, columns}, type_); }
  at::Tensor floats(at::IntArrayRef sizes) { return random(sizes, at::kFloat); }
  at::Tensor weight_of(const at::Tensor& master) {
    return type_ == at::kFloat ? master : random(master.sizes(), type_);
  }
  at::Tensor integers(at::IntArrayRef sizes, int64_t end, at::ScalarType type) {
    return at::empty(sizes, type).random_(0, end, random_).to(device_);
  }
  void keep(const at::Tensor& result) { made_.push_back(result); }
  const std::vector<at::Tensor>& made() const { return made_; }

 private:
  at::Tensor random(at::IntArrayRef sizes, at::ScalarType type) {
    return made_.emplace_back(at::empty(sizes, at::kFloat).uniform_(-1, 1, random_).to(type).to(device_));
  }

  at::Device device_;
  at::ScalarType type_;
  TrialSize size_;
  at::Generator random_ = at::detail::createCPUGenerator(1);
  std::vector<at::Tensor> made_;
};

// As a linear layer's three, and a thin one.
void matmuls(const Operations& ops, Tensors& make) {
  const at::Tensor x = make.matrix(tokens, width), weight = make.matrix(90, width),
                   gradient = make.matrix(tokens, 100).narrow(1, 8, 90);
  const at::Tensor bias = make.floats({90});
  ops.layer_matmul(x, Operand::values, weight.t(), make.matrix(tokens, 90), {.bias = bias});
  ops.layer_matmul(gradient, Operand::gradient, weight, make.matrix(tokens, width), {.scale = 0.5});
  ops.layer_matmul(gradient.t(), Operand::gradient, x, make.floats({90, width}), {.accumulate = true});
  ops.matmul(x.narrow(1, 0, 8), weight.narrow(1, 0, 8).t(), make.matrix(tokens, 100).narrow(1, 3, 90),
             {.accumulate = true, .scale = 2});
}

// One group is empty, the matrices have gaps between them, and the low-rank term is a column slice.
void grouped_matmuls(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(tokens, 21), inputs = make.rows(width, 24), outputs = make.rows(96, 16);
  const auto matrices = [&](const at::Tensor& all) { return all.view({4, -1, inputs}).narrow(1, 0, outputs); };
  const at::Tensor weights = matrices(make.matrix(4 * (outputs + 8), inputs));
  const at::Tensor x = make.matrix(rows, inputs), gradient = make.matrix(rows, outputs);
  const RowGroups groups{
      upload(std::vector<int32_t>{5, 5, static_cast<int32_t>(rows - 3), static_cast<int32_t>(rows)}, x.device())};
  const LowRank term{x.narrow(1, 8, 8), make.matrix(32, 8).view({4, 8, 8}).mT(), 8};
  make.keep(ops.grouped_matmul(x, weights.mT(), groups, {.low_rank = {&term, 1}}));
  make.keep(ops.grouped_matmul(gradient, weights, groups, {.scale = 0.5}));
  ops.grouped_weight_gradient(gradient, x, groups, 2, matrices(make.floats({4 * (outputs + 8), inputs})));
}

void dropout(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(tokens);
  const at::Tensor x = make.matrix(rows, width), stream = make.floats({rows, width});
  ops.dropout_add(x, stream, {0.3F, 7, make.integers({rows}, INT32_MAX, at::kInt), 0, 5}, stream);
  ops.add_column_sums(x, make.floats({width}));
  ops.sum_gathered_rows(x, make.integers({rows, 3}, rows + 1, at::kLong).sub_(1), make.floats({rows, width}));
}

void norms(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(tokens);
  for (const bool layer_norm : {false, true}) {
    const auto vector = [&](bool wanted) {
      return wanted ? make.floats({layer_norm ? width : width / 4}) : at::Tensor();
    };
    const Norm norm{1e-5F, layer_norm, vector(true), vector(layer_norm)};
    const at::Tensor x = make.floats({rows, width}), gradient = make.matrix(rows, width),
                     x_grad = make.floats({rows, width});
    const at::Tensor weight_grad = vector(true), bias_grad = vector(layer_norm);
    ops.norm_forward(x, norm, make.matrix(rows, width));
    ops.norm_backward(x, norm, gradient, x_grad, true, weight_grad, bias_grad);
    ops.norm_backward(x, norm, gradient, gradient, false, {}, {});
    if (layer_norm) ops.add_norm_forward(gradient, x, {}, x_grad, norm, make.matrix(rows, width));
  }
  const at::Tensor heads = make.matrix(rows, 3 * head_dim), angles = make.floats({rows, 24}).mul(4);
  const Norm of_heads{1e-5F, false, make.floats({head_dim})};
  const RopeTable rope{angles.cos(), angles.sin()};
  ops.norm_rotary_forward(heads, of_heads, rope, make.matrix(rows, 3 * head_dim));
  const at::Tensor gradient = make.matrix(rows, 3 * head_dim);
  ops.norm_rotary_backward(heads, of_heads, rope, gradient, make.floats({head_dim}), {});
}

void rotary(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(tokens);
  const at::Tensor angles = make.floats({rows, 24}).mul(4);
  for (const bool inverse : {false, true})
    ops.rotary(make.matrix(rows, 7 * head_dim).narrow(1, 0, 6 * head_dim), head_dim, angles.cos(), angles.sin(),
               inverse);
}

void activations(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(9);
  using enum kernels::Activation;
  for (const kernels::Activation function : {silu, gelu, gelu_tanh, relu, relu_squared, sigmoid, clamped_swiglu}) {
    for (const bool gated : {false, true}) {
      const at::Tensor x = make.matrix(rows, gated ? 2 * width : width).mul_(function == clamped_swiglu ? 9 : 4);
      ops.activation_forward(x, function, gated, make.matrix(rows, width));
      ops.activation_backward(x, function, gated, make.matrix(rows, width), x);
    }
  }
  const at::Tensor x = make.matrix(rows, 2 * width), weights = make.floats({rows, 1}), out = make.matrix(rows, width);
  ops.weighted_activation_forward(x, silu, weights, out);
  const at::Tensor gradient = make.matrix(rows, width);
  ops.weighted_activation_backward(x, silu, weights, gradient, make.floats({rows, 1}));
}

QueryKeyValue split(const at::Tensor& all) {
  return {all.narrow(1, 0, 4 * head_dim), all.narrow(1, 4 * head_dim, 2 * head_dim),
          all.narrow(1, 6 * head_dim, 2 * head_dim)};
}

void attention(const Operations& ops, Tensors& make) {
  constexpr std::array<int32_t, 5> starts = {0, 1, 150, 150, tokens};
  for (const auto& [window, cap] : {std::pair{0, 0.0F}, {20, 0.0F}, {0, 2.0F}}) {
    const auto [q, k, v] = split(make.matrix(tokens, 8 * head_dim));
    const Attention problem{q, k, v, head_dim, 0.3F, window, starts, {}, cap};
    const at::Tensor out = make.matrix(tokens, 4 * head_dim), log_sum_exp = make.floats({tokens, 4}),
                     gradient = make.matrix(tokens, 4 * head_dim);
    ops.attention_forward(problem, out, log_sum_exp);
    ops.attention_backward(problem, out, log_sum_exp, gradient, split(make.matrix(tokens, 8 * head_dim)));
  }
}

void cached_attention(const Operations& ops, Tensors& make) {
  const auto own = static_cast<int32_t>(make.rows(300, 7));  // A thorough trial has several splits.
  const auto [q, k, v] = split(make.matrix(39 + own, 8 * head_dim));
  const CachedKeys past({{0, 35, 38, own}, {0, 35, 38 + own, 1}, {35, 3, 0, 0}}, q.device());
  for (const int64_t window : {0, 9})
    ops.attend_to_cache({q.narrow(0, 0, 3),
                         k,
                         v,
                         head_dim,
                         0.3F,
                         window,
                         {},
                         {},
                         window > 0 ? 2.0F : 0,
                         window > 0 ? make.floats({4}) : at::Tensor()},
                        past, make.matrix(3, 4 * head_dim));
}

void cross_entropy(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(9);
  constexpr int64_t vocabulary = 5003;
  const auto padded = [&](const at::Tensor& all) { return all.narrow(1, 0, vocabulary); };
  const at::Tensor logits = padded(make.floats({rows, vocabulary + 5}).mul_(8)),
                   targets = make.integers({rows}, vocabulary, at::kLong), weights = make.floats({rows});
  const at::Tensor losses = make.floats({rows});
  ops.cross_entropy(logits, targets, weights, {}, losses, padded(make.matrix(rows, vocabulary + 5)));
  ops.soft_cap(logits, 6, 7);
  ops.cross_entropy(logits, targets, weights, {0.1F, 1e-3F, 7}, make.floats({rows}), logits);
}

void sampling(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(9);
  constexpr int64_t vocabulary = 2003;
  const at::Tensor logits = make.floats({rows, vocabulary + 5}).mul_(8);
  const at::Tensor keys = make.integers({rows}, INT64_MAX, at::kLong), indices = make.integers({rows}, 99, at::kLong);
  for (const kernels::SamplingOptions& options : {kernels::SamplingOptions{}, {0.7}, {1, 50}, {2, 900, 0.8}}) {
    const Draws draws{keys, indices, keys.new_zeros({rows}, at::kInt), keys.new_zeros({rows}, at::kDouble)};
    ops.sample(logits.clone().narrow(1, 0, vocabulary), options, draws);
    make.keep(draws.tokens.remainder(16));  // So that a neighbouring token is far off.
    make.keep(draws.entropies);
  }
}

// A value may round either way, so it has a wider tolerance.
void fp8_casts(const Operations& ops, Tensors& make) {
  const at::Tensor x = make.matrix(make.rows(tokens), width);
  for (const auto& [given, kind] : {std::pair{x, Operand::values}, {x.t(), Operand::gradient}}) {
    const auto [values, scale] = ops.cast_to_fp8(given, kind);
    const at::Tensor padded = values.to(at::kFloat).mul_(scale);
    make.keep(padded.narrow(0, 0, given.size(0)).narrow(1, 0, given.size(1)));
    make.keep(padded.abs().sum());
  }
}

void dequantising(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(9);
  for (const kernels::Quantisation kind : {kernels::Quantisation::nf4, kernels::Quantisation::int8}) {
    const at::Tensor codes = make.integers({rows, kernels::quantised_row_bytes(kind, width)}, 256, at::kByte);
    const int64_t floats = kind == kernels::Quantisation::nf4 ? kernels::Nf4Row(width).block_codes / 4 : 1;
    codes.view(at::kFloat).narrow(1, 0, floats).copy_(make.floats({rows, floats}));
    if (kind == kernels::Quantisation::nf4)
      codes.view(at::kInt).narrow(1, 0, 1).copy_(
          make.integers({rows, 1}, width, at::kInt).neg_().add_(kernels::nf4_group - 1));
    ops.dequantise(kind, codes, make.matrix(rows, width));
  }
  using enum kernels::Quantisation;
  for (const kernels::Quantisation kind : {mxfp4, nvfp4, fp8, bnb_nf4}) {
    const kernels::BlockRow layout(kind, width);
    const at::Tensor codes = make.integers({rows, layout.bytes}, 127, at::kByte);  // None of these is NaN.
    const int64_t floats = (layout.has_float_scales() ? layout.codes : layout.scales) / 4;
    codes.view(at::kFloat).narrow(1, 0, floats).copy_(make.floats({rows, floats}));
    codes.view(at::kInt).narrow(1, 0, 1).copy_(make.integers({rows, 1}, layout.block, at::kInt));
    if (kind == mxfp4) codes.slice(1, layout.scales, layout.codes).remainder_(5).add_(124);
    ops.dequantise(kind, codes, make.matrix(rows, width));
  }
}

constexpr kernels::AdamWStep step{0.1F, 0.9F, 0.99F, 0.1F, 0.01F, 1e-3F, 0.1F, 0.19F, 0.02F, 0.5F};

void adamw(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(9);
  const auto floats = [&] { return make.floats({rows, width}); };
  const at::Tensor master = floats();
  const AdamWTensors tensors{master, floats(), floats(), floats().abs_(), make.weight_of(master)};
  const at::Tensor total = make.floats({1});
  const at::Tensor wide = total.new_zeros({}, at::kDouble);
  ops.add_sum_of_squares(tensors.gradient, 0.5, wide);
  total.copy_(wide);
  ops.adamw(step, tensors);
}

// A code may round either way, so it has a wider tolerance.
void adamw_8bit_on(const Operations& ops, Tensors& make, int64_t columns) {
  const int64_t rows = make.rows(9);
  const auto scales = [&] {
    return make.floats({rows, (columns + kernels::moment_block - 1) / kernels::moment_block}).abs_();
  };
  const at::Tensor master = make.floats({rows, columns});
  const AdamWTensors tensors{master,
                             make.floats({rows, columns}),
                             make.integers({rows, columns}, 255, at::kByte),
                             make.integers({rows, columns}, 256, at::kByte),
                             make.weight_of(master),
                             scales(),
                             scales()};
  ops.adamw_8bit(step, tensors);
  for (const at::Tensor& codes : {tensors.first_moment, tensors.second_moment})
    make.floats({rows, columns}).copy_(codes);
}

void adamw_8bit(const Operations& ops, Tensors& make) {
  for (const int64_t columns : {width, 10 * kernels::moment_block}) adamw_8bit_on(ops, make, columns);
}

struct Case {
  const char* name;
  void (*work)(const Operations&, Tensors&);
  double least_tolerance = 0;
};

// In the order of `Trial`.
constexpr auto cases = std::to_array<Case>({{"matmuls", matmuls},
                                            {"grouped matmuls", grouped_matmuls},
                                            {"dropout and sums", dropout},
                                            {"norms", norms},
                                            {"rotary positions", rotary},
                                            {"activations", activations},
                                            {"attention", attention},
                                            {"attention to a cache", cached_attention},
                                            {"cross-entropy", cross_entropy},
                                            {"dequantising", dequantising},
                                            {"AdamW", adamw},
                                            {"8-bit AdamW", adamw_8bit, 0.005},
                                            {"sampling", sampling},
                                            {"fp8 casts", fp8_casts, 0.15}});

static_assert(cases.size() == trial_count);

const Case& case_of(Trial trial) { return cases[static_cast<size_t>(trial)]; }

}  // namespace

const char* name_of(Trial trial) { return case_of(trial).name; }

double tolerance_of(Trial trial, at::ScalarType type, bool multiplies_in_fp8) {
  const double usual = multiplies_in_fp8 ? 0.03 : type == at::kFloat ? 2e-5 : type == at::kHalf ? 4e-3 : 0.02;
  return std::max(usual, case_of(trial).least_tolerance);
}

double run_trial(Trial trial, TrialSize size, const Operations& operations, at::Device device, at::ScalarType type) {
  Operations reference;
  reference.multiplies_in_fp8 = operations.multiplies_in_fp8;
  Tensors expected(at::kCPU, type, size), actual(device, type, size);
  case_of(trial).work(reference, expected);
  case_of(trial).work(operations, actual);
  double error = 0;
  for (size_t index = 0; index < expected.made().size(); ++index)
    error = std::max(error, error_between(actual.made()[index], expected.made()[index]));
  return error;
}

double error_between(const at::Tensor& actual, const at::Tensor& expected) {
  const at::Tensor wanted = expected.to(at::kCPU, at::kDouble);
  const auto error = actual.to(at::kCPU, at::kDouble).sub(wanted).abs().max().item<double>();
  return std::isnan(error) ? INFINITY : error / std::max(wanted.abs().max().item<double>(), 1e-30);
}

}  // namespace drover::ops
