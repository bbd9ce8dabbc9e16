#include "ops/trials.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include <array>
#include <cmath>

namespace drover::ops {
namespace {

// No size is a multiple of a kernel's step, apart from those that ATen's kernels need to be.
constexpr int64_t tokens = 203, width = 328, head_size = 64;

// Makes the same tensors for each device, and keeps those that are to be compared.
class Tensors {
 public:
  Tensors(at::Device device, at::ScalarType type, TrialSize size) : device_(device), type_(type), size_(size) {}

  int64_t rows(int64_t thorough) const { return size_ == TrialSize::brief ? 2 : thorough; }

  at::Tensor matrix(int64_t rows, int64_t columns) { return random({rows, columns}, type_); }
  at::Tensor floats(at::IntArrayRef sizes) { return random(sizes, at::kFloat); }
  at::Tensor weight_of(const at::Tensor& master) {
    return type_ == at::kFloat ? master : random(master.sizes(), type_);
  }
  at::Tensor integers(at::IntArrayRef sizes, int64_t end, at::ScalarType type) {
    return at::empty(sizes, type).random_(0, end, random_).to(device_);
  }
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
void products(const Operations& ops, Tensors& make) {
  const at::Tensor x = make.matrix(tokens, width), weight = make.matrix(90, width),
                   gradient = make.matrix(tokens, 100).narrow(1, 8, 90);
  const at::Tensor bias = make.floats({90});
  ops.layer_product(x, Operand::values, weight.t(), make.matrix(tokens, 90), {.bias = bias});
  ops.layer_product(gradient, Operand::gradient, weight, make.matrix(tokens, width), {.scale = 0.5});
  ops.layer_product(gradient.t(), Operand::gradient, x, make.floats({90, width}), {.accumulate = true});
  ops.product(x.narrow(1, 0, 8), weight.narrow(1, 0, 8).t(), make.matrix(tokens, 100).narrow(1, 3, 90),
              {.accumulate = true, .scale = 2});
}

void grouped_products(const Operations& ops, Tensors& make) {
  std::vector<at::Tensor> matrices, transposed;
  for (const at::Tensor& expert : make.matrix(4 * 120, width).chunk(4)) {
    matrices.push_back(expert.narrow(0, 0, 96));
    transposed.push_back(matrices.back().t());
  }
  const std::vector<int32_t> ends = {17, 17, 150, tokens};
  const at::Tensor wide = make.matrix(tokens, width), narrow = make.matrix(tokens, 96);
  ops.grouped_product(wide, transposed, ends, make.matrix(tokens, 96));
  ops.grouped_product(narrow, matrices, ends, make.matrix(tokens, width));
}

void dropout(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(tokens);
  const at::Tensor x = make.matrix(rows, width), stream = make.floats({rows, width});
  ops.dropout_add(x, stream, {0.3F, 7, make.integers({rows}, INT32_MAX, at::kInt), 0, 5}, stream);
  ops.add_column_sums(x, make.floats({width}));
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
  }
}

void rotary(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(tokens);
  const at::Tensor angles = make.floats({rows, 24}).mul(4);
  for (const bool inverse : {false, true})
    ops.rotary(make.matrix(rows, 7 * head_size).narrow(1, 0, 6 * head_size), head_size, angles.cos(), angles.sin(),
               inverse);
}

void activations(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(9);
  using enum kernels::Activation;
  for (const kernels::Activation function : {silu, gelu, gelu_tanh, relu, relu_squared}) {
    for (const bool gated : {false, true}) {
      const at::Tensor x = make.matrix(rows, gated ? 2 * width : width).mul_(4);
      ops.activation_forward(x, function, gated, make.matrix(rows, width));
      ops.activation_backward(x, function, gated, make.matrix(rows, width), x);
    }
  }
}

QueryKeyValue split(const at::Tensor& all) {
  return {all.narrow(1, 0, 4 * head_size), all.narrow(1, 4 * head_size, 2 * head_size),
          all.narrow(1, 6 * head_size, 2 * head_size)};
}

void attention(const Operations& ops, Tensors& make) {
  constexpr std::array<int32_t, 5> starts = {0, 1, 150, 150, tokens};
  for (const auto& [window, cap] : {std::pair{0, 0.0F}, {20, 0.0F}, {0, 2.0F}}) {
    const auto [q, k, v] = split(make.matrix(tokens, 8 * head_size));
    const Attention problem{q, k, v, head_size, 0.3F, window, starts, {}, cap};
    const at::Tensor out = make.matrix(tokens, 4 * head_size), log_sum_exp = make.floats({tokens, 4}),
                     gradient = make.matrix(tokens, 4 * head_size);
    ops.attention_forward(problem, out, log_sum_exp);
    ops.attention_backward(problem, out, log_sum_exp, gradient, split(make.matrix(tokens, 8 * head_size)));
  }
}

void cached_attention(const Operations& ops, Tensors& make) {
  const std::array<kernels::PastKeys, 3> past = {{{0, 35, 38, 7}, {0, 35, 45, 1}, {35, 3, 0, 0}}};
  const auto [q, k, v] = split(make.matrix(46, 8 * head_size));
  for (const int64_t window : {0, 9})
    ops.attend_to_past({q.narrow(0, 0, 3), k, v, head_size, 0.3F, window, {}, {}, window > 0 ? 2.0F : 0}, past,
                       make.matrix(3, 4 * head_size));
}

void cross_entropy(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(9);
  constexpr int64_t vocabulary = 5003;
  const at::Tensor logits = make.floats({rows, vocabulary}).mul_(8),
                   targets = make.integers({rows}, vocabulary, at::kLong), weights = make.floats({rows});
  const at::Tensor losses = make.floats({rows});
  ops.cross_entropy(logits, targets, weights, {}, losses, make.matrix(rows, vocabulary));
  ops.cross_entropy(logits, targets, weights, {0.1F, 1e-3F}, make.floats({rows}), logits);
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
}

constexpr kernels::AdamWStep step{0.1F, 0.9F, 0.99F, 0.1F, 0.01F, 1e-3F, 0.1F, 0.19F, 0.02F, 0.5F};

void adamw(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(9);
  const auto floats = [&] { return make.floats({rows, width}); };
  const at::Tensor master = floats();
  const AdamWTensors tensors{master, floats(), floats(), floats().abs_(), make.weight_of(master)};
  const at::Tensor total = make.floats({1});
  const at::Tensor wide = total.new_zeros({}, at::kDouble);
  ops.add_sum_of_squares(tensors.gradient, wide);
  total.copy_(wide);
  ops.adamw(step, tensors);
}

// A code may round either way, so it has a wider tolerance.
void adamw_8bit(const Operations& ops, Tensors& make) {
  const int64_t rows = make.rows(9);
  const auto scales = [&] {
    return make.floats({rows, (width + kernels::moment_block - 1) / kernels::moment_block}).abs_();
  };
  const at::Tensor master = make.floats({rows, width});
  const AdamWTensors tensors{master,
                             make.floats({rows, width}),
                             make.integers({rows, width}, 255, at::kByte),
                             make.integers({rows, width}, 256, at::kByte),
                             make.weight_of(master),
                             scales(),
                             scales()};
  ops.adamw_8bit(step, tensors);
  for (const at::Tensor& codes : {tensors.first_moment, tensors.second_moment}) make.floats({rows, width}).copy_(codes);
}

struct Case {
  const char* name;
  void (*work)(const Operations&, Tensors&);
  double least_tolerance = 0;
};

// In the order of `Trial`.
constexpr auto cases = std::to_array<Case>({{"products", products},
                                            {"grouped products", grouped_products},
                                            {"dropout and sums", dropout},
                                            {"norms", norms},
                                            {"rotary positions", rotary},
                                            {"activations", activations},
                                            {"attention", attention},
                                            {"attention to a cache", cached_attention},
                                            {"cross-entropy", cross_entropy},
                                            {"dequantising", dequantising},
                                            {"AdamW", adamw},
                                            {"8-bit AdamW", adamw_8bit, 0.005}});

static_assert(cases.size() == trial_count);

const Case& case_of(Trial trial) { return cases[static_cast<size_t>(trial)]; }

}  // namespace

const char* name_of(Trial trial) { return case_of(trial).name; }

double tolerance_of(Trial trial, at::ScalarType type, bool multiplies_in_fp8) {
  const double usual = multiplies_in_fp8 ? 0.03 : type == at::kFloat ? 2e-5 : type == at::kHalf ? 4e-3 : 0.02;
  return std::max(usual, case_of(trial).least_tolerance);
}

double run_trial(Trial trial, TrialSize size, const Operations& operations, at::Device device, at::ScalarType type) {
  Operations plain;
  plain.multiplies_in_fp8 = operations.multiplies_in_fp8;
  Tensors expected(at::kCPU, type, size), actual(device, type, size);
  case_of(trial).work(plain, expected);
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
