// The convolution and the scans: fused against reference kernels, and those against the recurrence as it is written.
#include "backend/ops/kernel_pairs.h"

namespace drover::ops {
namespace {

// One document is empty, one is a single token, and the others end before, at and after the end of a chunk.
constexpr std::array<int32_t, 7> starts = {0, 31, 31, 32, 96, 98, 231};
constexpr int64_t tokens = starts.back(), documents = starts.size() - 1, heads = 6, key_dim = 19, value_dim = 21;

Scan random_scan(Tensors& make, bool is_delta_rule, at::ScalarType type) {
  return {make.matrix(tokens, 2 * key_dim, type, 0.3),
          make.matrix(tokens, 2 * key_dim, type, 0.3),
          make.matrix(tokens, heads * value_dim, type),
          key_dim,
          make.contiguous({tokens, heads}).mul_(2).pow_(4).neg_().mul_(make.contiguous({heads}).pow_(4)),
          make.contiguous({tokens, heads}).abs_(),
          is_delta_rule ? at::Tensor() : make.contiguous({heads}),
          is_delta_rule,
          starts};
}

void keep(Tensors& make, const at::Tensor& result) {
  make.blank(result.size(0), result.size(1), result.scalar_type()).copy_(result);
}

TEST(CausalConvolution, KeepsDocumentsApartInEveryStripe) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const int64_t channels : {5, 531}) {
      expect_forms_agree([&](const Operations& ops, Tensors& make) {
        const at::Tensor x = make.matrix(tokens, channels, type), weight = make.contiguous({channels, 1, 4});
        keep(make, ops.causal_conv_forward(x, starts, weight, make.contiguous({channels})));
        const at::Tensor gradient = make.matrix(tokens, channels, type),
                         weight_grad = make.contiguous({channels, 1, 4});
        keep(make, ops.causal_conv_backward(x, starts, weight, gradient, weight_grad, make.contiguous({channels})));
      });
    }
  }
}

TEST(Scan, HasTheSameResultsStatesAndGradientsInBothForms) {
  for (const bool is_delta_rule : {false, true}) {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      expect_forms_agree([&](const Operations& ops, Tensors& make) {
        const Scan scan = random_scan(make, is_delta_rule, type);
        keep(make, ops.scan_forward(scan, make.contiguous({documents, heads * key_dim * value_dim})));
        const at::Tensor gradient = make.matrix(tokens, heads * value_dim, type);
        const ScanGradients all =
            ops.scan_backward(scan, gradient, is_delta_rule ? at::Tensor() : make.contiguous({heads}));
        for (const at::Tensor& result : {all.q, all.k, all.v, all.log_decay, all.beta}) keep(make, result);
      });
    }
  }
}

TEST(Scan, EqualsTheRecurrenceATokenAtATime) {
  for (const bool is_delta_rule : {false, true}) {
    Tensors make;
    const Scan scan = random_scan(make, is_delta_rule, at::kFloat);
    const at::Tensor expected = make.blank(tokens, heads * value_dim);
    at::Tensor state;
    for (int64_t token = 0; token < tokens; ++token) {
      const auto of_heads = [&](const at::Tensor& x, int64_t copies) {
        return x[token].view({heads / copies, -1, 1}).repeat_interleave(copies, 0);
      };
      const at::Tensor k = of_heads(scan.k, 3), v = of_heads(scan.v, 1).mT();
      if (std::ranges::count(starts, token) > 0) state = at::full({heads, key_dim, value_dim}, 0.0F);
      state.mul_(of_heads(scan.log_decay, 1).exp());
      state.add_(k.mul(is_delta_rule ? v.sub(k.mT().bmm(state)) : v).mul(of_heads(scan.beta, 1)));
      const at::Tensor out = of_heads(scan.q, 3).mT().bmm(state);
      expected[token].copy_((is_delta_rule ? out : out.addcmul(scan.skip.view({-1, 1, 1}), v)).flatten());
    }
    EXPECT_TRUE(is_close(Operations().scan_forward(scan, {}), expected, {}));
  }
}

}  // namespace
}  // namespace drover::ops
