// Attention against loops in double precision.
#include <algorithm>
#include <numeric>

#include "test_matrix.h"

namespace drover::kernels::cpu {
namespace {

struct Case {
  std::vector<int32_t> starts;
  int64_t heads = 1;
  int64_t key_value_heads = 1;
  int64_t head_size = 6;
  int64_t window = 0;
  float dropout = 0;
  Element element = Element::f32;
};

// The inputs of a case, and room for its results.
struct Tensors {
  explicit Tensors(Case wanted) : spec(std::move(wanted)) { std::iota(token_keys.begin(), token_keys.end(), -5); }

  TestMatrix make(int64_t heads) { return {tokens, heads * spec.head_size, spec.element, random}; }

  // Runs both passes on the documents from `first_document` on, as though the others were not there.
  void run(size_t first_document = 0) {
    const int32_t first = spec.starts[first_document];
    std::vector<int32_t> starts;
    for (size_t i = first_document; i < spec.starts.size(); ++i) starts.push_back(spec.starts[i] - first);
    const auto rest = [&](const TestMatrix& whole) {
      Matrix part = whole.view();
      part.data = static_cast<char*>(part.data) + first * part.stride * (spec.element == Element::f32 ? 4 : 2);
      part.rows -= first;
      return part;
    };
    const Attention attention{rest(q), rest(k),     rest(v), spec.head_size,
                              scale,   spec.window, starts,  {spec.dropout, site, token_keys.data() + first}};
    float* const sums = log_sum_exp.data() + first * spec.heads;
    attention_forward(attention, rest(out), sums);
    attention_backward(attention, rest(out), sums, rest(out_grad), rest(q_grad), rest(k_grad), rest(v_grad));
  }

  static constexpr uint32_t site = 77;
  Case spec;
  int64_t tokens = spec.starts.back();
  float scale = 4 / std::sqrt(static_cast<float>(spec.head_size));
  std::mt19937 random{static_cast<uint32_t>(tokens)};
  TestMatrix q = make(spec.heads), k = make(spec.key_value_heads), v = make(spec.key_value_heads);
  TestMatrix out = make(spec.heads), out_grad = make(spec.heads);
  TestMatrix q_grad = make(spec.heads), k_grad = make(spec.key_value_heads), v_grad = make(spec.key_value_heads);
  std::vector<float> log_sum_exp = std::vector<float>(tokens * spec.heads);
  std::vector<int32_t> token_keys = std::vector<int32_t>(tokens);
};

void check(const Case& spec) {
  Tensors t(spec);
  t.run();
  const int64_t size = spec.head_size;
  const std::vector<double> q = t.q.values(), k = t.k.values(), v = t.v.values();
  const std::vector<double> stored_out = t.out.values(), out_grad = t.out_grad.values();
  std::vector<double> out(q.size()), q_grad(q.size()), k_grad(k.size()), v_grad(v.size());
  const auto dot = [&](const double* a, const double* b) { return std::inner_product(a, a + size, b, 0.0); };
  const auto add = [&](double factor, const double* from, double* to) {
    for (int64_t i = 0; i < size; ++i) to[i] += factor * from[i];
  };
  for (int64_t token = 0; token < t.tokens; ++token) {
    const int64_t start = *(std::upper_bound(spec.starts.begin(), spec.starts.end(), token) - 1);
    const int64_t first = spec.window > 0 ? std::max(start, token + 1 - spec.window) : start;
    for (int64_t head = 0; head < spec.heads; ++head) {
      const int64_t query = (token * spec.heads + head) * size;
      const auto key_at = [&](int64_t key) {
        return (key * spec.key_value_heads + head / (spec.heads / spec.key_value_heads)) * size;
      };
      std::vector<double> weights;
      for (int64_t key = first; key <= token; ++key)
        weights.push_back(std::exp(t.scale * dot(&q[query], &k[key_at(key)])));
      const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
      ASSERT_NEAR(t.log_sum_exp[token * spec.heads + head], std::log(sum), 3e-6);
      // The backward pass is given the output as it was stored.
      const double mean_grad = dot(&stored_out[query], &out_grad[query]);
      const uint32_t row_key = dropout_row_key(t.token_keys[token], Tensors::site, head);
      for (int64_t key = first; key <= token; ++key) {
        const int64_t at = key_at(key);
        const double probability = weights[key - first] / sum;
        const bool keeps = dropout_keeps(row_key, key - start, dropout_threshold(spec.dropout));
        const double factor = keeps ? 1.0 / (1 - spec.dropout) : 0;
        const double score_grad = t.scale * probability * (factor * dot(&out_grad[query], &v[at]) - mean_grad);
        add(probability * factor, &v[at], &out[query]);
        add(probability * factor, &out_grad[query], &v_grad[at]);
        add(score_grad, &k[at], &q_grad[query]);
        add(score_grad, &q[query], &k_grad[at]);
      }
    }
  }
  EXPECT_TRUE(t.out.is_near(out, 2e-6));
  EXPECT_TRUE(t.q_grad.is_near(q_grad, 5e-6));
  EXPECT_TRUE(t.k_grad.is_near(k_grad, 5e-6));
  EXPECT_TRUE(t.v_grad.is_near(v_grad, 5e-6));
}

using AttentionKernels = OnEachTarget;
INSTANTIATE_TEST_SUITE_P(Targets, AttentionKernels, testing::ValuesIn(simd_targets()));

TEST_P(AttentionKernels, TakeAnyHeadSize) {
  for (const int64_t size : {1, 6, 10, 24, 64, 81}) {
    SCOPED_TRACE(size);
    for (const Element element : {Element::f32, Element::bf16}) {
      check({.starts = {0, 1, 1, 4, 74}, .heads = 2, .head_size = size, .element = element});
    }
  }
}

TEST_P(AttentionKernels, CrossTileEdges) {
  check({.starts = {0, 64, 129, 450}, .heads = 6, .key_value_heads = 2});
  check({.starts = {0, 17, 274}, .heads = 2, .key_value_heads = 2});
}

TEST_P(AttentionKernels, KeepToTheWindow) {
  for (const int64_t window : {1, 2, 17, 64, 65, 170, 1000}) {
    SCOPED_TRACE(window);
    check({.starts = {0, 30, 330}, .window = window});
  }
}

TEST_P(AttentionKernels, DropWhatTheSharedArithmeticDrops) {
  check({.starts = {0, 21, 200}, .heads = 4, .key_value_heads = 2, .dropout = 0.25F});
  check({.starts = {0, 21, 200}, .window = 50, .dropout = 0.5F, .element = Element::bf16});
}

TEST_P(AttentionKernels, TakeNoTokens) { check({.starts = {0}}); }

TEST_P(AttentionKernels, GiveADocumentTheSameBitsWhateverItIsPackedWith) {
  const Case spec{.starts = {0, 301, 450}, .heads = 9, .key_value_heads = 3, .head_size = 24, .dropout = 0.1F};
  Tensors packed(spec);
  Tensors alone(spec);
  packed.run();
  alone.run(1);
  for (const auto result : {&Tensors::out, &Tensors::q_grad, &Tensors::k_grad, &Tensors::v_grad}) {
    const std::vector<double> first = (packed.*result).values();
    const std::vector<double> second = (alone.*result).values();
    const int64_t skipped = spec.starts[1] * (packed.*result).view().columns;
    EXPECT_TRUE(std::equal(first.begin() + skipped, first.end(), second.begin() + skipped));
  }
}

TEST_P(AttentionKernels, SpreadANonFiniteKeyToItsOwnDocumentOnly) {
  for (const double bad : {std::numeric_limits<double>::quiet_NaN(), std::numeric_limits<double>::infinity()}) {
    Tensors t({.starts = {0, 200, 230}, .head_size = 10});
    t.k.set(5, 0, bad);
    t.q.set(199, 0, 1);
    t.run();
    EXPECT_TRUE(std::isnan(t.out.at(199, 3)));
    EXPECT_TRUE(std::isnan(t.v_grad.at(5, 3)));
    for (const TestMatrix* result : {&t.out, &t.q_grad, &t.k_grad, &t.v_grad}) {
      for (int64_t token = 200; token < 230; ++token) EXPECT_TRUE(std::isfinite(result->at(token, 9)));
    }
  }
}

}  // namespace
}  // namespace drover::kernels::cpu
