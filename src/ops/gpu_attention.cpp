#include "ops/gpu_attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/trace.h"
#include "device/gpu.h"
#include "ops/trials.h"
#include "ops/upload.h"

namespace drover::ops {
namespace {

// [tokens, heads, head_size]
at::Tensor by_head(const at::Tensor& x, const Attention& attention) {
  return x.unflatten(1, {-1, attention.head_size});
}

// All documents in one call. It takes grouped queries as they are, and only bf16 and fp16.
class Flash final : public Operations {
 public:
  void attention_forward(const Attention& attention, const at::Tensor& out,
                         const at::Tensor& log_sum_exp) const override {
    const Layout layout(attention);
    const auto results = at::_flash_attention_forward(by_head(attention.q, attention), by_head(attention.k, attention),
                                                      by_head(attention.v, attention), layout.starts, layout.starts,
                                                      layout.longest, layout.longest,
                                                      /*dropout_p=*/0, /*is_causal=*/true, /*return_debug_mask=*/false,
                                                      attention.scale, layout.keys_before, layout.keys_after);
    by_head(out, attention).copy_(std::get<0>(results));
    log_sum_exp.copy_(std::get<1>(results).t());
  }

  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override {
    const Layout layout(attention);
    const at::Tensor no_seed = out.new_zeros({2}, at::kLong);
    const auto [q, k, v] = at::_flash_attention_backward(
        by_head(out_grad, attention), by_head(attention.q, attention), by_head(attention.k, attention),
        by_head(attention.v, attention), by_head(out, attention), log_sum_exp.t().contiguous(), layout.starts,
        layout.starts, layout.longest, layout.longest, /*dropout_p=*/0, /*is_causal=*/true, no_seed, no_seed[0],
        attention.scale, layout.keys_before, layout.keys_after);
    by_head(gradients.q, attention).copy_(q);
    by_head(gradients.k, attention).copy_(k);
    by_head(gradients.v, attention).copy_(v);
  }

 private:
  struct Layout {
    explicit Layout(const Attention& attention) {
      std::vector<int32_t> distinct;
      std::ranges::unique_copy(attention.document_starts, std::back_inserter(distinct));
      for (size_t next = 1; next < distinct.size(); ++next)
        longest = std::max<int64_t>(longest, distinct[next] - distinct[next - 1]);
      starts = upload(distinct, attention.q.device());
      if (attention.window == 0) return;
      keys_before = attention.window - 1;
      keys_after = 0;
    }

    at::Tensor starts;
    int64_t longest = 2;  // With 1, it would take a path for decoding, whose results lie otherwise.
    std::optional<int64_t> keys_before, keys_after;
  };
};

// A call for each document, with the keys and values repeated for each query head.
class MemoryEfficient final : public Operations {
 public:
  void attention_forward(const Attention& attention, const at::Tensor& out,
                         const at::Tensor& log_sum_exp) const override {
    for (const Document& document : documents_of(attention)) {
      const auto results =
          at::_efficient_attention_forward(document.heads(attention.q), document.repeated(attention.k),
                                           document.repeated(attention.v), {}, {}, {}, {}, {}, /*dropout_p=*/0, causal,
                                           /*compute_log_sumexp=*/true, attention.scale, {}, document.window());
      document.heads(out).copy_(std::get<0>(results));
      document.rows(log_sum_exp).copy_(std::get<1>(results)[0].narrow(1, 0, document.length).t());
    }
  }

  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override {
    const at::Tensor no_seed = at::zeros({}, at::kLong);
    for (const Document& document : documents_of(attention)) {
      const int64_t padding = at::Context::hasROCM() ? 0 : -document.length & 31;
      const at::Tensor padded =
          at::constant_pad_nd(document.rows(log_sum_exp).t(), {0, padding}, INFINITY).contiguous();
      const auto results = at::_efficient_attention_backward(
          document.heads(out_grad).contiguous(), document.heads(attention.q), document.repeated(attention.k),
          document.repeated(attention.v), {}, document.heads(out).contiguous(), {}, {}, document.length,
          document.length, padded.unsqueeze(0), /*dropout_p=*/0, no_seed, no_seed, causal,
          /*bias_requires_grad=*/false, attention.scale, {}, document.window());
      document.heads(gradients.q).copy_(std::get<0>(results));
      document.heads(gradients.k).copy_(document.summed(std::get<1>(results)));
      document.heads(gradients.v).copy_(document.summed(std::get<2>(results)));
    }
  }

 private:
  static constexpr int64_t causal = 1;

  struct Document {
    const Attention& attention;
    int64_t start, length;

    int64_t group() const { return attention.q.size(1) / attention.k.size(1); }
    std::optional<int64_t> window() const {
      return attention.window > 0 ? std::optional(attention.window) : std::nullopt;
    }
    at::Tensor rows(const at::Tensor& x) const { return x.narrow(0, start, length); }
    at::Tensor heads(const at::Tensor& x) const { return by_head(rows(x), attention).unsqueeze(0); }
    at::Tensor repeated(const at::Tensor& x) const {
      return heads(x).unsqueeze(3).expand({-1, -1, -1, group(), -1}).flatten(2, 3).contiguous();
    }
    at::Tensor summed(const at::Tensor& x) const { return x.unflatten(2, {-1, group()}).sum(3); }
  };

  static std::vector<Document> documents_of(const Attention& attention) {
    std::vector<Document> documents;
    for (int64_t start = 0; const int32_t end : attention.document_starts) {
      if (end > start) documents.push_back({attention, start, end - start});
      start = end;
    }
    return documents;
  }
};

// Every result of both passes, on a small problem of the same kind.
at::Tensor trial(const Operations& form, const Attention& like) {
  constexpr std::array<int32_t, 4> starts = {0, 37, 38, 110};
  constexpr int64_t heads = 4;
  const int64_t tokens = starts.back(), size = like.head_size;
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
  const Attention attention{in[0], in[1], in[2], size, 2 / std::sqrt(static_cast<float>(size)), like.window > 0 ? 5 : 0,
                            starts};
  form.attention_forward(attention, out[3], log_sum_exp);
  form.attention_backward(attention, out[3], log_sum_exp, in[3], {out[0], out[1], out[2]});
  return at::cat({results.to(at::kFloat), log_sum_exp}, 1);
}

// Why `form` cannot be used, or nothing if it can. A GPU that is out of memory or has faulted says nothing of the form,
// so those errors pass.
std::optional<std::string> objection_to(const Operations& form, const Attention& like) {
  constexpr double tolerance = 0.02;
  const at::Tensor expected = trial(Operations(), like);
  try {
    const double error = error_between(trial(form, like), expected);
    if (error <= tolerance) return std::nullopt;
    return fmt::format("it differs from the plain form by {:.1e}", error);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::AcceleratorError&) {
    throw;
  } catch (const c10::Error& error) {
    return first_line(error);
  }
}

const Flash flash;
const MemoryEfficient efficient;
const Operations plain;
constexpr AttentionForms::Form plain_form{&plain, "reference"};

AttentionForms::Form choose(const Attention& attention, bool is_special) {
  const std::string subject = attention.window > 0 ? "attention within a window" : "attention";
  if (is_special) {
    log_note(subject + " runs the banded plain form, since ATen's have no soft cap and draw other dropout masks");
    return plain_form;
  }
  const std::optional<std::string> not_flash =
      attention.q.scalar_type() == at::kFloat ? "it has no fp32" : objection_to(flash, attention);
  if (!not_flash) {
    log_note(subject + " runs ATen's flash form");
    return {&flash, "flash_attention"};
  }
  const std::optional<std::string> not_efficient = objection_to(efficient, attention);
  if (!not_efficient) {
    log_note(fmt::format("{} runs ATen's memory-efficient form (not flash: {})", subject, *not_flash));
    return {&efficient, "efficient_attention"};
  }
  log_note(
      fmt::format("{} runs the banded plain form, since neither of ATen's works here (flash: {}; memory-efficient: {})",
                  subject, *not_flash, *not_efficient));
  return plain_form;
}

}  // namespace

const Operations& AttentionForms::best_for(const Attention& attention) {
  if (attention.q.numel() == 0) return plain;
  const bool is_special = attention.dropout.probability > 0 || attention.cap > 0;
  Form& form = chosen_[{attention.q.scalar_type(), attention.head_size, attention.window > 0, is_special}];
  if (form.operations == nullptr) form = choose(attention, is_special);
  trace_kernel(form.kernel);
  return *form.operations;
}

}  // namespace drover::ops
