#include <numbers>

#include "backend/kernels/sampling.h"
#include "backend/ops/kernel_pairs.h"
#include "backend/ops/upload.h"

namespace drover::ops {
namespace {

int32_t pick(const std::vector<float>& weights, const kernels::SamplingOptions& options, double uniform) {
  const kernels::SingleThread team;
  kernels::TokenPicker<kernels::SingleThread>::Shared shared;
  int32_t token = -1;
  kernels::TokenPicker(team, shared, weights.data(), static_cast<int>(weights.size())).pick(options, uniform, token);
  return token;
}

Draws sampled(const Operations& ops, const at::Tensor& logits, const kernels::SamplingOptions& options, Tensors& make) {
  const int64_t rows = logits.size(0);
  Draws draws{make.integers(rows, INT64_MIN, INT64_MAX, at::kLong), make.integers(rows, 0, 99, at::kLong),
              logits.new_empty({rows}, at::kInt), logits.new_empty({rows}, at::kDouble)};
  ops.sample(logits.clone(), options, draws);
  return draws;
}

TEST(TokenPicker, InvertsTheDistributionInTheOrderOfTheVocabulary) {
  EXPECT_EQ(pick({0.25, 1}, {1}, 0.199), 0);
  EXPECT_EQ(pick({0.25, 1}, {1}, 0.201), 1);
}

TEST(TokenPicker, NeverPicksATokenThatWasCut) {
  const std::vector<float> weights = {0.05F, 1, 0.37F, 0.05F};
  for (const kernels::SamplingOptions& options : {kernels::SamplingOptions{1, 2}, {1, 0, 0.7}}) {
    EXPECT_EQ(pick(weights, options, 0), 1);
    EXPECT_EQ(pick(weights, options, std::nextafter(1.0, 0.0)), 2);
  }
  EXPECT_EQ(pick(weights, {1, 0, 1e-20}, 0.99), 1);
}

TEST(TokenPicker, KeepsAllThatTieWithTheLastOne) { EXPECT_EQ(pick({0.5, 1, 0.25, 0.5}, {1, 2}, 0.99), 3); }

TEST(Sample, DividesTheLogitsByTheTemperature) {
  Tensors make;
  const at::Tensor logits = upload(std::vector{0.0F, std::numbers::ln2_v<float>}, at::kCPU).repeat({4000, 1});
  const Draws draws = sampled(*make_cpu_operations(), logits, {0.5}, make);
  EXPECT_NEAR(draws.tokens.sum().item<double>() / 4000, 0.8, 0.02);
  EXPECT_NEAR(draws.entropies[0].item<double>(), -0.2 * std::log(0.2) - 0.8 * std::log(0.8), 1e-6);
}

TEST(Sample, PicksWhatSortingWould) {
  for (const kernels::SamplingOptions& options :
       {kernels::SamplingOptions{}, {1e-30}, {0.7}, {1, 50}, {1, 0, 0.9}, {2, 900, 0.5}}) {
    expect_forms_agree([&](const Operations& ops, Tensors& make) {
      const at::Tensor logits = make.matrix(40, 3001, at::kFloat, 8);
      logits[1][3000] = not_a_number;
      logits[2][7] = INFINITY;
      const Draws draws = sampled(ops, logits, options, make);
      EXPECT_TRUE(draws.tokens.narrow(0, 1, 2).eq(-1).all().item<bool>());
      make.contiguous({40}).copy_(draws.tokens);
      make.contiguous({37}).copy_(draws.entropies.slice(0, 3));
    });
  }
}

}  // namespace
}  // namespace drover::ops
