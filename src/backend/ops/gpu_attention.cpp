#include "backend/ops/gpu_attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "backend/ops/trials.h"
#include "base/log.h"
#include "base/trace.h"

namespace drover::ops {
namespace {

// Every result of both passes, on a small problem of the same kind.
at::Tensor trial(const Operations& kernel, const Attention& like, std::span<const int32_t> starts) {
  constexpr int64_t heads = 4;
  const int64_t tokens = starts.back(), size = like.head_dim;
  const at::Tensor values = at::arange(tokens * 3 * heads * size, like.q.options().dtype(at::kFloat))
                                .pow_(1.5)
                                .sin_()
                                .view({tokens, -1})
                                .to(like.q.scalar_type());
  const auto split = [&](const at::Tensor& all) {
    return all.split_with_sizes({heads * size, 2 * size, 2 * size, heads * size}, 1);
  };
  const at::Tensor results = values.new_zeros(values.sizes()),
                   log_sum_exp = values.new_zeros({tokens, heads}, at::kFloat);
  const std::vector<at::Tensor> in = split(values), out = split(results);
  constexpr std::array spans = {Range{3, 11}, Range{70, 2}};
  const Attention attention{in[0],
                            in[1],
                            in[2],
                            size,
                            2 / std::sqrt(static_cast<float>(size)),
                            like.window > 0 ? 5 : 0,
                            starts,
                            {like.dropout.probability, 7, at::arange(tokens, like.q.options().dtype(at::kInt))},
                            like.cap > 0 ? 2.0F : 0,
                            {},
                            {like.lookahead.is_everywhere, std::span(spans).first(like.lookahead.spans.empty() ? 0 : 2),
                             like.lookahead.outreaches_window}};
  kernel.attention_forward(attention, out[3], log_sum_exp);
  kernel.attention_backward(attention, out[3], log_sum_exp, in[3], {out[0], out[1], out[2]});
  return at::cat({results.to(at::kFloat), log_sum_exp}, 1);
}

// Why `kernel` cannot be used, or nothing if it can. A GPU that is out of memory or has faulted says nothing of the
// kernel, so those errors pass.
std::optional<std::string> objection_to(const Operations& kernel, const Attention& like) {
  constexpr double tolerance = 0.02;
  const std::vector<int32_t> starts =
      &kernel == &cudnn_attention() ? std::vector{0, 64, 128} : std::vector{0, 37, 38, 110};
  const at::Tensor expected = trial(Operations(), like, starts);
  try {
    const double error = error_between(trial(kernel, like, starts), expected);
    if (error <= tolerance) return std::nullopt;
    return fmt::format("it differs from the reference kernel by {:.1e}", error);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::AcceleratorError&) {
    throw;
  } catch (const c10::Error& error) {
    return backend::first_line(error);
  }
}

const Operations reference_attention;

bool has_one_length(std::span<const int32_t> starts) {
  return std::ranges::adjacent_find(starts, [&](int32_t start, int32_t end) { return end - start != starts[1]; }) ==
         starts.end();
}

// Of both passes. The first run, which may compile the kernel, is left out.
double seconds_of(const Operations& kernel, const Attention& attention) {
  const auto like = [](const at::Tensor& x) { return x.new_empty(x.sizes()); };
  const at::Tensor out = like(attention.q),
                   log_sum_exp = out.new_empty({out.size(0), out.size(1) / attention.head_dim}, at::kFloat);
  const QueryKeyValue gradients{like(attention.q), like(attention.k), like(attention.v)};
  double least = INFINITY;
  for (int run = 0; run < 4; ++run) {
    const Stopwatch clock;
    kernel.attention_forward(attention, out, log_sum_exp);
    kernel.attention_backward(attention, out, log_sum_exp, out, gradients);
    backend::gpu_runtime()->wait_for_current_stream();
    if (run > 0) least = std::min(least, clock.seconds());
  }
  return least;
}

}  // namespace

AttentionKernels::Choice AttentionKernels::choose(const Attention& attention) const {
  const bool is_special = attention.dropout.probability > 0 || attention.cap > 0;
  std::vector<std::string> objections;
  const auto accepts = [&](const Operations& kernel, const char* name) {
    const std::optional<std::string> objection =
        &kernel == &flash_attention() && attention.q.scalar_type() == at::kFloat ? "it has no fp32"
                                                                                 : objection_to(kernel, attention);
    if (objection) objections.push_back(fmt::format("not {}: {}", name, *objection));
    return !objection;
  };
  const auto noted = [&](const char* description, const Choice& choice) {
    log_note(fmt::format("{} runs {}{}",
                         attention.lookahead.is_everywhere ? "the vision tower's attention"
                         : attention.window > 0            ? "sliding-window attention"
                                                           : "attention",
                         description, objections.empty() ? "" : fmt::format(" ({})", fmt::join(objections, "; "))));
    return choice;
  };
  if (is_special) {
    objections.emplace_back("ATen's kernels have no soft cap, and draw different dropout masks");
  } else if (!attention.lookahead.spans.empty()) {
    objections.emplace_back("ATen's kernels have no mask for images");
  } else if (accepts(flash_attention(), "flash")) {
    return noted("ATen's flash kernel", {&flash_attention(), "flash_attention"});
  } else if (accepts(efficient_attention(), "memory-efficient")) {
    return noted("ATen's memory-efficient kernel", {&efficient_attention(), "efficient_attention"});
  }
  if (banded_ && accepts(*banded_, "banded")) return noted("the banded kernel", {banded_.get(), "banded_attention"});
  return noted("the reference kernel", {&reference_attention, "reference"});
}

// cuDNN compiles a kernel for each shape, which takes far longer than a step gains. So it gets only the first few.
bool AttentionKernels::prefers_cudnn(const Attention& attention) {
  constexpr size_t most_shapes = 4;
  if (!tries_cudnn_ || attention.window > 0 || !attention.lookahead.is_causal() ||
      !has_one_length(attention.document_starts) || attention.document_starts[1] % 64 != 0)
    return false;
  const std::array shape = {attention.q.size(0), int64_t{attention.document_starts[1]}, attention.q.size(1),
                            attention.head_dim};
  if (const auto known = is_cudnn_faster_.find(shape); known != is_cudnn_faster_.end()) return known->second;
  if (is_cudnn_faster_.size() == most_shapes) return false;
  if (const std::optional<std::string> objection = objection_to(cudnn_attention(), attention)) {
    log_note("attention does not run cuDNN's kernel: " + *objection);
    return tries_cudnn_ = false;
  }
  const bool is_faster = seconds_of(cudnn_attention(), attention) < seconds_of(flash_attention(), attention);
  if (is_faster)
    log_note(fmt::format("attention runs cuDNN's kernel on {} documents of {} tokens, where it is faster",
                         shape[0] / shape[1], shape[1]));
  return is_cudnn_faster_[shape] = is_faster;
}

const Operations& AttentionKernels::best_for(const Attention& attention) {
  if (attention.q.numel() == 0) return reference_attention;
  Choice& usual = chosen_[{attention.q.scalar_type(), attention.head_dim, attention.window > 0, attention.cap > 0,
                           attention.dropout.probability > 0, attention.lookahead.is_everywhere,
                           attention.lookahead.spans.empty()}];
  if (usual.operations == nullptr) usual = choose(attention);
  const Choice kernel = usual.operations == &flash_attention() && prefers_cudnn(attention)
                            ? Choice{&cudnn_attention(), "cudnn_attention"}
                            : usual;
  trace_kernel(kernel.name);
  return *kernel.operations;
}

}  // namespace drover::ops
