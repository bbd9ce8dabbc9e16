// Calls ATen's kernels of attention.
#include <ATen/Context.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "backend/ops/gpu_attention_kernels.h"
#include "backend/ops/upload.h"

namespace drover::ops {
namespace {

// [tokens, heads, head_dim]
at::Tensor by_head(const at::Tensor& x, const Attention& attention) { return x.unflatten(1, {-1, attention.head_dim}); }

// A kernel that allocates its result.
class Allocating : public Operations {
 public:
  at::Tensor attention_output(const Attention& attention, const at::Tensor& log_sum_exp) const override = 0;
  void attention_forward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp) const final {
    out.copy_(attention_output(attention, log_sum_exp));
  }
};

// All documents in one call. It takes grouped queries as they are, and only bf16 and fp16.
class Flash final : public Allocating {
 public:
  at::Tensor attention_output(const Attention& attention, const at::Tensor& log_sum_exp) const override {
    const Layout layout(attention);
    const auto results = at::_flash_attention_forward(
        by_head(attention.q, attention), by_head(attention.k, attention), by_head(attention.v, attention),
        layout.starts, layout.starts, layout.longest, layout.longest,
        /*dropout_p=*/0, attention.lookahead.is_causal(), /*return_debug_mask=*/false, attention.scale,
        layout.keys_before, layout.keys_after);
    log_sum_exp.copy_(std::get<1>(results).t());
    return std::get<0>(results).flatten(1).contiguous();
  }

  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override {
    const Layout layout(attention);
    const at::Tensor no_seed = out.new_zeros({2}, at::kLong);
    const auto [q, k, v] = at::_flash_attention_backward(
        by_head(out_grad, attention), by_head(attention.q, attention), by_head(attention.k, attention),
        by_head(attention.v, attention), by_head(out, attention), log_sum_exp.t().contiguous(), layout.starts,
        layout.starts, layout.longest, layout.longest, /*dropout_p=*/0, attention.lookahead.is_causal(), no_seed,
        no_seed[0], attention.scale, layout.keys_before, layout.keys_after);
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
      const auto results = at::_efficient_attention_forward(
          document.heads(attention.q), document.repeated(attention.k), document.repeated(attention.v), {}, {}, {}, {},
          {}, /*dropout_p=*/0, document.mask(),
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
          document.length, padded.unsqueeze(0), /*dropout_p=*/0, no_seed, no_seed, document.mask(),
          /*bias_requires_grad=*/false, attention.scale, {}, document.window());
      document.heads(gradients.q).copy_(std::get<0>(results));
      document.heads(gradients.k).copy_(document.summed(std::get<1>(results)));
      document.heads(gradients.v).copy_(document.summed(std::get<2>(results)));
    }
  }

 private:
  struct Document {
    const Attention& attention;
    int64_t start, length;

    int64_t group() const { return attention.q.size(1) / attention.k.size(1); }
    int64_t mask() const { return attention.lookahead.is_causal() ? 1 : 0; }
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

class Cudnn final : public Allocating {
 public:
  // cuDNN lays its result out as the queries are, so that this needs no copy.
  at::Tensor attention_output(const Attention& attention, const at::Tensor& log_sum_exp) const override {
    const Batched batched{attention};
    const auto results = at::_scaled_dot_product_cudnn_attention(
        batched(attention.q), batched(attention.k), batched(attention.v), {}, /*compute_log_sumexp=*/true,
        /*dropout_p=*/0, attention.lookahead.is_causal(), /*return_debug_mask=*/false, attention.scale);
    const at::Tensor sums = batched(log_sum_exp, 1);
    sums.copy_(std::get<1>(results).view(sums.sizes()));
    return std::get<0>(results).transpose(1, 2).contiguous().view(attention.q.sizes());
  }

  void attention_backward(const Attention& attention, const at::Tensor& out, const at::Tensor& log_sum_exp,
                          const at::Tensor& out_grad, const QueryKeyValue& gradients) const override {
    const Batched batched{attention};
    const at::Tensor no_seed = out.new_zeros({}, at::kLong);
    const int64_t length = attention.document_starts[1];
    const auto [q, k, v] = at::_scaled_dot_product_cudnn_attention_backward(
        batched(out_grad.contiguous()), batched(attention.q), batched(attention.k), batched(attention.v),
        batched(out.contiguous()), batched(log_sum_exp, 1).contiguous(), no_seed, no_seed, {}, {}, {}, length, length,
        /*dropout_p=*/0, attention.lookahead.is_causal(), attention.scale);
    batched(gradients.q).copy_(q);
    batched(gradients.k).copy_(k);
    batched(gradients.v).copy_(v);
  }

 private:
  // Views a matrix as [documents, heads, tokens, head_dim].
  struct Batched {
    const Attention& attention;

    at::Tensor operator()(const at::Tensor& x) const { return (*this)(x, attention.head_dim); }
    at::Tensor operator()(const at::Tensor& x, int64_t width) const {
      return x.unflatten(1, {-1, width}).unflatten(0, {-1, attention.document_starts[1]}).transpose(1, 2);
    }
  };
};

template <class Kernel>
const Operations& the_one() {
  static const Kernel kernel;
  return kernel;
}

}  // namespace

const Operations& flash_attention() { return the_one<Flash>(); }
const Operations& efficient_attention() { return the_one<MemoryEfficient>(); }
const Operations& cudnn_attention() { return the_one<Cudnn>(); }

}  // namespace drover::ops
