#include "generate/sampling.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

namespace drover {
namespace {

TEST(SampleToken, DividesTheLogitsByTheTemperature) {
  const std::vector<float> logits = {0, std::numbers::ln2_v<float>};
  EXPECT_EQ(sample_token(logits, {0.5}, 0.199).token, 0);
  EXPECT_EQ(sample_token(logits, {0.5}, 0.201).token, 1);
  EXPECT_NEAR(sample_token(logits, {0.5}, 0).entropy, -0.2 * std::log(0.2) - 0.8 * std::log(0.8), 1e-6);
}

TEST(SampleToken, NeverPicksATokenThatWasCut) {
  const std::vector<float> logits = {0, 3, 2, 0};
  for (const SamplingOptions& options : {SamplingOptions{1, 2}, {1, 0, 0.7}}) {
    EXPECT_EQ(sample_token(logits, options, 0).token, 1);
    EXPECT_EQ(sample_token(logits, options, std::nextafter(1.0, 0.0)).token, 2);
  }
  EXPECT_EQ(sample_token(logits, {1, 0, 1e-20}, 0.99).token, 1);
}

}  // namespace
}  // namespace drover
