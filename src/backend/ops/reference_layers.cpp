// The reference kernels of dropout, norms and rotary positions. They compute in fp32.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "backend/kernels/dropout.h"
#include "backend/ops/operations.h"
#include "backend/ops/upload.h"

namespace drover::ops {
namespace {

constexpr int64_t low_32_bits = 0xFFFFFFFF;

at::Tensor fp32(const at::Tensor& x) { return x.to(at::kFloat); }

void write(const at::Tensor& out, const at::Tensor& value, bool accumulate) {
  out.copy_(accumulate ? value + out : value);
}

// kernels::dropout_mix on the low 32 bits of int64 elements.
at::Tensor dropout_mix(const at::Tensor& input) {
  const auto fold = [](const at::Tensor& x, int64_t shift) { return x.bitwise_xor(x.bitwise_right_shift(shift)); };
  at::Tensor value = input.bitwise_and(low_32_bits);
  value = (fold(value, 16) * int64_t{kernels::dropout_multiplier_1}).bitwise_and(low_32_bits);
  value = (fold(value, 15) * int64_t{kernels::dropout_multiplier_2}).bitwise_and(low_32_bits);
  return fold(value, 15);
}

struct Normalised {
  at::Tensor values;         // [tokens, groups, width]
  at::Tensor inverse_scale;  // [tokens, groups, 1]
};

Normalised normalise(const at::Tensor& x, const Norm& norm) {
  at::Tensor groups = fp32(x).unflatten(1, {-1, norm.weight.size(0)});
  if (norm.subtract_mean) groups = groups - groups.mean(-1, true);
  const at::Tensor inverse_scale = (groups.square().mean(-1, true) + norm.epsilon).rsqrt();
  return {groups * inverse_scale, inverse_scale};
}

// 24 random bits for each element: int64 [heads, tokens, columns].
at::Tensor random_draws(const Dropout& dropout, int64_t heads, int64_t first_column, int64_t columns) {
  const at::Tensor tokens = dropout.token_keys.to(at::kLong).bitwise_xor(int64_t{dropout.site});
  const at::Tensor rows = dropout_mix(
      dropout_mix(tokens) + at::arange(dropout.first_head, dropout.first_head + heads, tokens.options()).unsqueeze(1));
  const at::Tensor steps =
      at::arange(first_column, first_column + columns, tokens.options()) * int64_t{kernels::dropout_column_step};
  return dropout_mix(rows.unsqueeze(2) + steps).bitwise_right_shift(8);
}

}  // namespace

at::Tensor dropout_factors(const Dropout& dropout, int64_t heads, int64_t first_column, int64_t columns) {
  const at::Tensor draws = random_draws(dropout, heads, first_column, columns);
  return fp32(draws >= int64_t{kernels::dropout_threshold(dropout.probability)}) * (1 / (1 - dropout.probability));
}

void Operations::add_noise(const Dropout& draws, double alpha, std::span<const int32_t> document_starts,
                           const Range& rows, const at::Tensor& out) const {
  std::vector<float> bounds;
  for (const int32_t end : document_starts.subspan(1)) {
    const auto elements = static_cast<double>((end - std::ssize(bounds)) * out.size(1));
    bounds.resize(end, static_cast<float>(alpha / std::sqrt(elements)));
  }
  const at::Tensor noise = fp32(random_draws(draws, 1, 0, out.size(1)).squeeze(0)).mul_(0x1p-23).sub_(1);
  out.addcmul_(noise, upload(bounds, out.device()).narrow(0, rows.first, rows.count).unsqueeze(1));
}

void Operations::dropout_add(const at::Tensor& x, const at::Tensor& residual, const Dropout& dropout,
                             const at::Tensor& out) const {
  at::Tensor value = fp32(x);
  if (dropout.probability > 0) value = value * dropout_factors(dropout, 1, dropout.first_column, x.size(1)).squeeze(0);
  out.copy_(residual.defined() ? value + residual : value);
}

void Operations::add_column_sums(const at::Tensor& x, const at::Tensor& sums) const {
  sums.add_(x.sum(0, false, at::kFloat));
}

void Operations::norm_forward(const at::Tensor& x, const Norm& norm, const at::Tensor& out) const {
  const at::Tensor result = normalise(x, norm).values * norm.weight;
  if (norm.bias.defined()) result.add_(norm.bias);
  out.copy_(result.flatten(1));
}

void Operations::norm_backward(const at::Tensor& x, const Norm& norm, const at::Tensor& out_grad,
                               const at::Tensor& x_grad, bool accumulate, const at::Tensor& weight_grad,
                               const at::Tensor& bias_grad) const {
  const auto [values, inverse_scale] = normalise(x, norm);
  const at::Tensor incoming = fp32(out_grad).unflatten(1, {-1, norm.weight.size(0)});
  if (weight_grad.defined()) weight_grad.add_((incoming * values).sum(at::IntArrayRef{0, 1}));
  if (bias_grad.defined()) bias_grad.add_(incoming.sum(at::IntArrayRef{0, 1}));

  const at::Tensor values_grad = incoming * norm.weight;
  const at::Tensor result = values_grad - values * (values_grad * values).mean(-1, true);
  if (norm.subtract_mean) result.sub_(values_grad.mean(-1, true));
  write(x_grad, (result * inverse_scale).flatten(1), accumulate);
}

RopeTable Operations::rope_table(const RopeInputs& inputs) const {
  at::Tensor frequencies = inputs.frequencies;
  if (frequencies.size(0) > 1) {
    std::vector<int64_t> is_long(inputs.positions.size(0));
    for (const Range& tokens : inputs.long_tokens) std::fill_n(is_long.begin() + tokens.first, tokens.count, 1);
    frequencies = gather_rows(frequencies, upload(is_long, frequencies.device()));
  }
  const at::Tensor positions = fp32(inputs.positions);
  const at::Tensor angles = (positions.dim() == 1 ? positions.unsqueeze(1) : positions).mul(frequencies);
  return {angles.cos().mul_(inputs.magnitude), angles.sin().mul_(inputs.magnitude)};
}

at::Tensor Operations::position_scales(const at::Tensor& positions, float beta, int64_t period) const {
  return fp32(positions.div(period, "floor")).log1p_().mul_(beta).add_(1).unsqueeze(1);
}

void Operations::rotary(const at::Tensor& x, int64_t head_dim, const at::Tensor& cos, const at::Tensor& sin,
                        bool inverse) const {
  const at::Tensor turned = x.unflatten(1, {-1, head_dim}).narrow(2, 0, 2 * cos.size(1));
  const std::vector<at::Tensor> halves = fp32(turned).chunk(2, 2);
  const at::Tensor along = cos.unsqueeze(1);
  const at::Tensor across = (inverse ? -sin : sin).unsqueeze(1);
  turned.copy_(at::cat({halves[0] * along - halves[1] * across, halves[1] * along + halves[0] * across}, 2));
}

void Operations::add_norm_forward(const at::Tensor& update, const at::Tensor& residual, const Dropout& dropout,
                                  const at::Tensor& sum, const Norm& norm, const at::Tensor& out) const {
  dropout_add(update, residual, dropout, sum);
  norm_forward(sum, norm, out);
}

void Operations::norm_rotary_forward(const at::Tensor& x, const Norm& norm, const RopeTable& rope,
                                     const at::Tensor& out) const {
  norm_forward(x, norm, out);
  rotary(out, norm.weight.size(0), rope.cos, rope.sin, false);
}

void Operations::norm_rotary_backward(const at::Tensor& x, const Norm& norm, const RopeTable& rope,
                                      const at::Tensor& gradient, const at::Tensor& weight_grad,
                                      const at::Tensor& bias_grad) const {
  rotary(gradient, norm.weight.size(0), rope.cos, rope.sin, true);
  norm_backward(x, norm, gradient, gradient, false, weight_grad, bias_grad);
}

}  // namespace drover::ops
