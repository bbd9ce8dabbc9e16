#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include <array>

#include "doctor/checks.h"

namespace drover {
namespace {

using ops::Operations;

// No size is a multiple of a kernel's step, apart from those that ATen's kernels need to be.
constexpr int64_t tokens = 203, width = 328, head_size = 64;

// Makes the same tensors for each device, and keeps those that are to be compared.
class Tensors {
 public:
  Tensors(at::Device device, at::ScalarType type) : device_(device), type_(type) {}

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
  at::Generator random_ = at::detail::createCPUGenerator(1);
  std::vector<at::Tensor> made_;
};

// As a linear layer's three, and a thin one.
void products(const Operations& ops, Tensors& make) {
  const at::Tensor x = make.matrix(tokens, width), weight = make.matrix(90, width),
                   gradient = make.matrix(tokens, 100).narrow(1, 8, 90);
  const at::Tensor bias = make.floats({90});
  ops.layer_product(x, ops::Operand::values, weight.t(), make.matrix(tokens, 90), {.bias = bias});
  ops.layer_product(gradient, ops::Operand::gradient, weight, make.matrix(tokens, width), {.scale = 0.5});
  ops.layer_product(gradient.t(), ops::Operand::gradient, x, make.floats({90, width}), {.accumulate = true});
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
  const at::Tensor x = make.matrix(tokens, width), stream = make.floats({tokens, width});
  ops.dropout_add(x, stream, {0.3F, 7, make.integers({tokens}, INT32_MAX, at::kInt), 0, 5}, stream);
  ops.add_column_sums(x, make.floats({width}));
}

void norms(const Operations& ops, Tensors& make) {
  for (const bool layer_norm : {false, true}) {
    const auto vector = [&](bool wanted) {
      return wanted ? make.floats({layer_norm ? width : width / 4}) : at::Tensor();
    };
    const ops::Norm norm{1e-5F, layer_norm, vector(true), vector(layer_norm)};
    const at::Tensor x = make.floats({tokens, width}), gradient = make.matrix(tokens, width),
                     x_grad = make.floats({tokens, width});
    const at::Tensor weight_grad = vector(true), bias_grad = vector(layer_norm);
    ops.norm_forward(x, norm, make.matrix(tokens, width));
    ops.norm_backward(x, norm, gradient, x_grad, true, weight_grad, bias_grad);
    ops.norm_backward(x, norm, gradient, gradient, false, {}, {});
  }
}

void rotary(const Operations& ops, Tensors& make) {
  const at::Tensor angles = make.floats({tokens, 24}).mul(4);
  for (const bool inverse : {false, true})
    ops.rotary(make.matrix(tokens, 7 * head_size).narrow(1, 0, 6 * head_size), head_size, angles.cos(), angles.sin(),
               inverse);
}

void activations(const Operations& ops, Tensors& make) {
  using enum kernels::Activation;
  for (const kernels::Activation function : {silu, gelu, gelu_tanh, relu, relu_squared}) {
    for (const bool gated : {false, true}) {
      const at::Tensor x = make.matrix(9, gated ? 2 * width : width).mul_(4);
      ops.activation_forward(x, function, gated, make.matrix(9, width));
      ops.activation_backward(x, function, gated, make.matrix(9, width), x);
    }
  }
}

ops::QueryKeyValue split(const at::Tensor& all) {
  return {all.narrow(1, 0, 4 * head_size), all.narrow(1, 4 * head_size, 2 * head_size),
          all.narrow(1, 6 * head_size, 2 * head_size)};
}

void attention(const Operations& ops, Tensors& make) {
  constexpr std::array<int32_t, 5> starts = {0, 1, 150, 150, tokens};
  for (const auto& [window, cap] : {std::pair{0, 0.0F}, {20, 0.0F}, {0, 2.0F}}) {
    const auto [q, k, v] = split(make.matrix(tokens, 8 * head_size));
    const ops::Attention problem{q, k, v, head_size, 0.3F, window, starts, {}, cap};
    const at::Tensor out = make.matrix(tokens, 4 * head_size), log_sum_exp = make.floats({tokens, 4}),
                     gradient = make.matrix(tokens, 4 * head_size);
    ops.attention_forward(problem, out, log_sum_exp);
    ops.attention_backward(problem, out, log_sum_exp, gradient, split(make.matrix(tokens, 8 * head_size)));
  }
}

void cached_attention(const Operations& ops, Tensors& make) {
  const std::array<kernels::PastKeys, 3> past = {{{0, 40, 100, 7}, {0, 40, 120, 1}, {50, 3, 0, 0}}};
  const auto [q, k, v] = split(make.matrix(tokens, 8 * head_size));
  for (const int64_t window : {0, 9})
    ops.attend_to_past({q.narrow(0, 0, 3), k, v, head_size, 0.3F, window, {}, {}, window > 0 ? 2.0F : 0}, past,
                       make.matrix(3, 4 * head_size));
}

void cross_entropy(const Operations& ops, Tensors& make) {
  constexpr int64_t vocabulary = 5003;
  const at::Tensor logits = make.floats({9, vocabulary}).mul_(8), targets = make.integers({9}, vocabulary, at::kLong),
                   weights = make.floats({9});
  const at::Tensor losses = make.floats({9});
  ops.cross_entropy(logits, targets, weights, {}, losses, make.matrix(9, vocabulary));
  ops.cross_entropy(logits, targets, weights, {0.1F, 1e-3F}, make.floats({9}), logits);
}

void dequantising(const Operations& ops, Tensors& make) {
  for (const kernels::Quantisation kind : {kernels::Quantisation::nf4, kernels::Quantisation::int8}) {
    const at::Tensor rows = make.integers({9, kernels::quantised_row_bytes(kind, width)}, 256, at::kByte);
    const int64_t floats = kind == kernels::Quantisation::nf4 ? kernels::Nf4Row(width).block_codes / 4 : 1;
    rows.view(at::kFloat).narrow(1, 0, floats).copy_(make.floats({9, floats}));
    if (kind == kernels::Quantisation::nf4)
      rows.view(at::kInt).narrow(1, 0, 1).copy_(
          make.integers({9, 1}, width, at::kInt).neg_().add_(kernels::nf4_group - 1));
    ops.dequantise(kind, rows, make.matrix(9, width));
  }
}

constexpr kernels::AdamWStep step{0.1F, 0.9F, 0.99F, 0.1F, 0.01F, 1e-3F, 0.1F, 0.19F, 0.02F, 0.5F};

void adamw(const Operations& ops, Tensors& make) {
  const auto floats = [&] { return make.floats({9, width}); };
  const at::Tensor master = floats();
  const ops::AdamWTensors tensors{master, floats(), floats(), floats().abs_(), make.weight_of(master)};
  const at::Tensor total = make.floats({1});
  const at::Tensor wide = total.new_zeros({}, at::kDouble);
  ops.add_sum_of_squares(tensors.gradient, wide);
  total.copy_(wide);
  ops.adamw(step, tensors);
}

// A code may round either way, so it has a wider tolerance.
void adamw_8bit(const Operations& ops, Tensors& make) {
  const auto scales = [&] {
    return make.floats({9, (width + kernels::moment_block - 1) / kernels::moment_block}).abs_();
  };
  const at::Tensor master = make.floats({9, width});
  const ops::AdamWTensors tensors{master,
                                  make.floats({9, width}),
                                  make.integers({9, width}, 255, at::kByte),
                                  make.integers({9, width}, 256, at::kByte),
                                  make.weight_of(master),
                                  scales(),
                                  scales()};
  ops.adamw_8bit(step, tensors);
  for (const at::Tensor& codes : {tensors.first_moment, tensors.second_moment}) make.floats({9, width}).copy_(codes);
}

struct Case {
  const char* name;
  void (*work)(const Operations&, Tensors&);
  double least_tolerance = 0;
};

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

}  // namespace

std::vector<Check> check_operations(const ops::Backend& backend) {
  Operations plain;
  plain.multiplies_in_fp8 = backend.operations->multiplies_in_fp8;
  const at::ScalarType type = backend.compute_type;
  const double tolerance = plain.multiplies_in_fp8 ? 0.03 : type == at::kFloat ? 2e-5 : type == at::kHalf ? 4e-3 : 0.02;
  std::vector<Check> checks;
  for (const Case& each : std::span(cases).first(plain.multiplies_in_fp8 ? 1 : cases.size())) {
    checks.push_back(run_check(each.name, std::max(tolerance, each.least_tolerance), [&] {
      Tensors expected(at::kCPU, type), actual(backend.device, type);
      each.work(plain, expected);
      each.work(*backend.operations, actual);
      double error = 0;
      for (size_t index = 0; index < expected.made().size(); ++index)
        error = std::max(error, error_between(actual.made()[index], expected.made()[index]));
      return error;
    }));
  }
  return checks;
}

}  // namespace drover
