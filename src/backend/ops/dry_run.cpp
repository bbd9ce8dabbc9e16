#include "backend/ops/dry_run.h"

#include <algorithm>

#include "backend/kernels/cpu/kernels.h"
#include "backend/ops/gpu_attention_kernels.h"

namespace drover::ops {
namespace {

// What a reference kernel allocates to compute on `x` in fp32.
int64_t upcast_bytes(const at::Tensor& x) { return x.scalar_type() == at::kFloat ? 0 : 4 * x.numel(); }

double matmul_flops(int64_t rows, const at::Tensor& matrix) {
  return 2 * static_cast<double>(rows) * static_cast<double>(matrix.size(-2) * matrix.size(-1));
}

// The query-key pairs of a causal document.
double attended_pairs(double length, double window) {
  const double seen = window > 0 ? std::min(window, length) : length;
  return seen * (seen + 1) / 2 + (length - seen) * seen;
}

// FlashAttention's backward pass sums the queries' gradient in fp32, with 128 further rows for each document.
int64_t flash_workspace(const Attention& attention) {
  const int64_t padded_dim = attention.head_dim > 192 ? 256 : 32 * divide_rounding_up(attention.head_dim, 32);
  const int64_t rows = attention.q.size(0) + 128 * (std::ssize(attention.document_starts) - 1);
  return 4 * rows * (attention.q.size(1) / attention.head_dim) * (padded_dim + 1);
}

}  // namespace

DryRunOperations::DryRunOperations(const KernelChoice& choice) : choice_(choice) {
  multiplies_in_fp8 = choice.fp8;
  traits = backend::traits_of(choice.device);
}

void DryRunOperations::use_copies(int64_t copies, const at::Tensor& x) const {
  if (!choice_.fused) memory_.use_briefly(copies * 4 * x.numel() + upcast_bytes(x));
}

Effort DryRunOperations::take_effort() const {
  const auto [bytes, tensors] = memory_.take_turnover();
  effort_.bytes += 2.5 * bytes;
  effort_.calls += static_cast<double>(tensors);
  return std::exchange(effort_, {});
}

void DryRunOperations::count_matmul(double flops, bool is_recomputed, const at::Tensor& streamed, int passes) const {
  if (!is_recomputed) flops_ += flops;
  effort_.matmul_flops += flops;
  effort_.bytes += static_cast<double>(passes * streamed.numel() * streamed.element_size());
  ++effort_.calls;
}

void DryRunOperations::matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out,
                              const MatmulOptions& options) const {
  count_matmul(matmul_flops(a.size(0), b), options.is_recomputed, options.accumulate ? out : b,
               options.accumulate ? 2 : 1);
  for (const LowRank& term : options.low_rank) count_matmul(matmul_flops(a.size(0), term.b), false, term.b, 1);
  if (!choice_.fused) memory_.use_briefly(upcast_bytes(a) + upcast_bytes(b) + upcast_bytes(out));
}

void DryRunOperations::layer_matmul(const at::Tensor& a, Operand /*kind_of_a*/, const at::Tensor& b,
                                    const at::Tensor& out, const MatmulOptions& options) const {
  matmul(a, b, out, options);
  if (!multiplies_in_fp8) return;
  const auto padded = [](const at::Tensor& x) {
    return 256 * divide_rounding_up(x.size(0), 16) * divide_rounding_up(x.size(1), 16);
  };
  memory_.use_briefly(on_gpu() && choice_.fused ? padded(a) + padded(b) + out.element_size() * padded(out)
                                                : (on_gpu() ? 6 : 9) * (a.numel() + b.numel() + out.numel()));
}

at::Tensor DryRunOperations::grouped_matmul(const at::Tensor& a, const at::Tensor& b, const RowGroups& groups,
                                            const MatmulOptions& options) const {
  if (!choice_.fused) return Operations::grouped_matmul(a, b, groups, options);
  at::Tensor out = a.new_empty({a.size(0), b.size(2)});
  const int64_t rows = ends_on_host(groups).back();
  count_matmul(matmul_flops(rows, b), options.is_recomputed, b, 1);
  for (const LowRank& term : options.low_rank) {
    count_matmul(matmul_flops(rows, term.b), false, term.b, 1);
    if (on_gpu()) memory_.use_briefly(a.size(0) * term.b.size(2) * a.element_size());  // ATen's own result.
  }
  return out;
}

void DryRunOperations::grouped_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x, const RowGroups& groups,
                                               float scale, const at::Tensor& gradient) const {
  if (!choice_.fused) return Operations::grouped_weight_gradient(out_grad, x, groups, scale, gradient);
  count_matmul(matmul_flops(ends_on_host(groups).back(), gradient), false, gradient, 2);
  if (on_gpu() && x.scalar_type() == at::kBFloat16) memory_.use_briefly(gradient.numel() * x.element_size());
}

// The reference kernel holds indices for each element of a chunk.
void DryRunOperations::dequantise(kernels::Quantisation kind, const at::Tensor& /*rows*/, const at::Tensor& out) const {
  const int64_t elements = rows_per_chunk(out.size(0), out.size(1)) * out.size(1);
  if (!choice_.fused) memory_.use_briefly((kind == kernels::Quantisation::int8 ? 8 : 36) * elements);
}

void DryRunOperations::fake_quantise(config::QatFormat /*format*/, int64_t /*group_size*/, bool /*has_tensor_scale*/,
                                     const at::Tensor& x, const at::Tensor& /*out*/) const {
  memory_.use_briefly(9 * rows_per_chunk(x.size(0), x.size(1)) * x.size(1));
}

// The reference kernel draws its masks in several int64 tensors.
void DryRunOperations::dropout_add(const at::Tensor& x, const at::Tensor& /*residual*/, const Dropout& dropout,
                                   const at::Tensor& /*out*/) const {
  use_copies(dropout.probability > 0 ? 11 : 2, x);
}

void DryRunOperations::add_noise(const Dropout& /*draws*/, double /*alpha*/,
                                 std::span<const int32_t> /*document_starts*/, const Range& /*rows*/,
                                 const at::Tensor& out) const {
  memory_.use_briefly(4 * 8 * out.numel());
}

void DryRunOperations::add_column_sums(const at::Tensor& x, const at::Tensor& /*sums*/) const { use_copies(0, x); }

void DryRunOperations::norm_forward(const at::Tensor& x, const Norm& /*norm*/, const at::Tensor& /*out*/) const {
  use_copies(3, x);
}

void DryRunOperations::norm_backward(const at::Tensor& /*x*/, const Norm& /*norm*/, const at::Tensor& out_grad,
                                     const at::Tensor& /*x_grad*/, bool /*accumulate*/, const at::Tensor& weight_grad,
                                     const at::Tensor& bias_grad) const {
  use_copies(5, out_grad);
  // A GPU's kernel has a row of shares for every 4 rows, at most.
  if (on_gpu())
    memory_.use_briefly(out_grad.numel() * ((weight_grad.defined() ? 1 : 0) + (bias_grad.defined() ? 1 : 0)));
}

RopeTable DryRunOperations::rope_table(const RopeInputs& inputs) const {
  // LongRoPE has a host array for its tokens.
  return Operations::rope_table({inputs.positions, inputs.frequencies.narrow(0, 0, 1)});
}

void DryRunOperations::rotary(const at::Tensor& x, int64_t /*head_dim*/, const at::Tensor& /*cos*/,
                              const at::Tensor& /*sin*/, bool /*inverse*/) const {
  use_copies(2, x);
}

void DryRunOperations::activation_forward(const at::Tensor& x, kernels::Activation function, bool /*gated*/,
                                          const at::Tensor& /*out*/) const {
  use_copies(function == kernels::Activation::relu_squared ? 2 : 1, x);
}

void DryRunOperations::activation_backward(const at::Tensor& x, kernels::Activation /*function*/, bool gated,
                                           const at::Tensor& out_grad, const at::Tensor& /*x_grad*/) const {
  if (!choice_.fused) memory_.use_briefly((gated ? 3 : 1) * 4 * x.numel() + upcast_bytes(x) + upcast_bytes(out_grad));
}

void DryRunOperations::weighted_activation_forward(const at::Tensor& x, kernels::Activation /*function*/,
                                                   const at::Tensor& /*weights*/, const at::Tensor& /*out*/) const {
  if (!choice_.fused) memory_.use_briefly(6 * x.numel() + upcast_bytes(x));
}

void DryRunOperations::weighted_activation_backward(const at::Tensor& x, kernels::Activation /*function*/,
                                                    const at::Tensor& /*weights*/, const at::Tensor& /*out_grad*/,
                                                    const at::Tensor& /*weights_grad*/) const {
  if (!choice_.fused) memory_.use_briefly(14 * x.numel() + upcast_bytes(x));
}

void DryRunOperations::sum_gathered_rows(const at::Tensor& x, const at::Tensor& /*index*/,
                                         const at::Tensor& out) const {
  if (!choice_.fused) memory_.use_briefly(out.numel() * (x.scalar_type() == at::kFloat ? 4 : 6));
}

at::Tensor DryRunOperations::group_of_rows(const RowGroups& groups, int64_t rows) const {
  return groups.ends.new_empty({rows}, at::kLong);
}

at::Tensor DryRunOperations::grouped_dropout_keys(const at::Tensor& keys, const RowGroups& /*groups*/,
                                                  const at::Tensor& /*sites*/) const {
  return keys.new_empty(keys.sizes());
}

void DryRunOperations::count_attention(const Attention& attention, bool is_backward) const {
  const at::Tensor& q = attention.q;
  int64_t longest = 0;
  for (int64_t start = 0; const int32_t end : attention.document_starts) {
    const int64_t length = end - std::exchange(start, end);
    longest = std::max(longest, length);
    const auto tokens = static_cast<double>(length);
    const double pairs = attention.lookahead.is_everywhere
                             ? tokens * tokens
                             : attended_pairs(tokens, static_cast<double>(attention.window));
    const double flops = pairs * static_cast<double>((is_backward ? 8 : 4) * q.size(1));
    flops_ += flops;
    effort_.attention_flops += flops;
  }
  const bool drops = attention.dropout.probability > 0;
  // ATen's kernels lack our dropout, a soft cap and a mask for images, and take heads in multiples of 16 bytes.
  const bool suits_aten = !drops && attention.cap == 0 && attention.lookahead.spans.empty() &&
                          attention.head_dim * q.element_size() % 16 == 0;
  if (!choice_.fused) {
    constexpr int64_t band_queries = 128;
    const int64_t band = 4 * (q.size(1) / attention.head_dim) * longest * (band_queries + attention.head_dim);
    memory_.use_briefly(band * (drops ? 10 : 3) + 3 * 4 * q.numel());
  } else if (on_gpu() && !suits_aten) {
    const int64_t heads = q.size(1) / attention.head_dim, copies = is_backward ? 2 : 1;
    const int64_t band = heads * std::min(longest, queries_in_band(heads, longest)) * (longest + 7);
    memory_.use_briefly(copies * (4 + q.element_size()) * band + (1 + copies) * q.element_size() * q.numel() +
                        (is_backward ? 8 * attention.k.numel() : 0));
  } else if (on_gpu()) {
    // They copy their operands and results, with keys for each query head.
    const bool is_flash = is_backward && q.scalar_type() != at::kFloat;
    memory_.use_briefly(7 * q.element_size() * q.numel() + (is_flash ? flash_workspace(attention) : 4 * q.numel()));
  }
  if (!on_gpu())
    scratch_bytes_ = std::max(scratch_bytes_, 4 * (5 * choice_.threads + 2) * longest * attention.head_dim);
}

void DryRunOperations::attention_forward(const Attention& attention, const at::Tensor& /*out*/,
                                         const at::Tensor& /*log_sum_exp*/) const {
  count_attention(attention, false);
}

void DryRunOperations::attention_backward(const Attention& attention, const at::Tensor& /*out*/,
                                          const at::Tensor& /*log_sum_exp*/, const at::Tensor& /*out_grad*/,
                                          const QueryKeyValue& /*gradients*/) const {
  count_attention(attention, true);
}

at::Tensor DryRunOperations::causal_conv_forward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                                 const at::Tensor& weight, const at::Tensor& bias) const {
  return has_cpu_kernels() ? x.new_empty(x.sizes()) : Operations::causal_conv_forward(x, document_starts, weight, bias);
}

at::Tensor DryRunOperations::causal_conv_backward(const at::Tensor& x, std::span<const int32_t> document_starts,
                                                  const at::Tensor& weight, const at::Tensor& out_grad,
                                                  const at::Tensor& weight_grad, const at::Tensor& bias_grad) const {
  if (has_cpu_kernels()) return x.new_empty(x.sizes());
  return Operations::causal_conv_backward(x, document_starts, weight, out_grad, weight_grad, bias_grad);
}

// Its FLOPs are those of the recurrence as it is written, a token at a time. The chunked kernels take more.
void DryRunOperations::count_scan(const Scan& scan, bool is_backward) const {
  if (scan.v.numel() == 0) return;
  const int64_t key_dim = scan.key_dim, value_dim = scan.value_dim(), chunk = reference_scan_chunk;
  const double flops =
      static_cast<double>(scan.v.numel()) * static_cast<double>(key_dim * (scan.is_delta_rule ? 6 : 4));
  flops_ += (is_backward ? 2 : 1) * flops;
  effort_.attention_flops += (is_backward ? 8 : 3) * flops;
  int64_t longest = 0, padded = 0;
  for (int64_t start = 0; const int32_t end : scan.document_starts) {
    const int64_t length = end - std::exchange(start, end);
    longest = std::max(longest, length);
    padded += length == 1 ? 1 : chunk * divide_rounding_up(length, chunk);
  }
  if (!has_cpu_kernels()) {
    const int64_t per_token = 2 * (key_dim * value_dim / chunk) + 4 * (key_dim + value_dim + chunk);
    return memory_.use_briefly(4 * padded * scan.heads() * per_token * (is_backward ? 2 : 1));
  }
  if (!is_backward) return;
  const int64_t of_thread = 2 * key_dim + value_dim + key_dim * value_dim / kernels::cpu::scan_chunk;
  scratch_bytes_ = std::max(scratch_bytes_, 4 * longest * (choice_.threads * of_thread + 2 * key_dim));
}

at::Tensor DryRunOperations::scan_forward(const Scan& scan, const at::Tensor& /*states*/) const {
  at::Tensor out = scan.v.new_empty(scan.v.sizes());
  count_scan(scan, false);
  return out;
}

ScanGradients DryRunOperations::scan_backward(const Scan& scan, const at::Tensor& /*out_grad*/,
                                              const at::Tensor& /*skip_grad*/) const {
  ScanGradients gradients = ScanGradients::empty_for(scan);
  count_scan(scan, true);
  return gradients;
}

void DryRunOperations::cross_entropy(const at::Tensor& logits, const at::Tensor& /*targets*/,
                                     const at::Tensor& /*weights*/, const kernels::LossOptions& /*options*/,
                                     const at::Tensor& /*losses*/, const at::Tensor& /*logits_grad*/) const {
  use_copies(logits.is_contiguous() ? 1 : 2, logits);
}

// It works in place, but for a few numbers for each token.
void DryRunOperations::split_cross_entropy_finish(const at::Tensor& /*logits*/, const Lookup& /*targets*/,
                                                  int64_t /*vocab_size*/, const kernels::LossOptions& /*options*/,
                                                  const at::Tensor& /*largest*/, const at::Tensor& /*all_statistics*/,
                                                  const at::Tensor& /*weights*/, const at::Tensor& /*losses*/,
                                                  const at::Tensor& /*logits_grad*/) const {}

at::Tensor DryRunOperations::gather_rows(const at::Tensor& x, const at::Tensor& index) const {
  std::vector<int64_t> shape = x.sizes().vec();
  shape[0] = index.size(0);
  return x.new_empty(shape);
}

std::span<const int32_t> DryRunOperations::ends_on_host(const RowGroups& groups) const {
  const int64_t most = std::min<int64_t>(groups.most_rows, std::numeric_limits<int32_t>::max());
  const int64_t count = groups.ends.size(0);
  for (int64_t group = std::ssize(groups.on_host); group < count; ++group) {
    groups.on_host.push_back(static_cast<int32_t>(routes_evenly_ ? (group + 1) * most / count
                                                                 : std::min((group + 1) * groups.most_in_group, most)));
  }
  return groups.on_host;
}

}  // namespace drover::ops
