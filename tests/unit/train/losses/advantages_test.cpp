#include "train/losses/advantages.h"

#include <gmock/gmock.h>

namespace drover::train {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

TEST(GroupAdvantages, LeaveOutCompletionsWithoutAReward) {
  const std::vector<std::optional<double>> rewards = {1, 0, std::nullopt, 1};
  EXPECT_THAT(group_advantages(rewards, 4, config::RewardScaling::none),
              Pointwise(DoubleNear(1e-15), {1.0 / 3, -2.0 / 3, 0.0, 1.0 / 3}));
}

TEST(GroupAdvantages, AreZeroWhereNothingDiffers) {
  const std::vector<std::optional<double>> rewards = {1, 1, 1, 1, {}, {}, {}, {}, {}, 5, {}, {}};
  for (const config::RewardScaling scaling :
       {config::RewardScaling::group, config::RewardScaling::batch, config::RewardScaling::none})
    EXPECT_THAT(group_advantages(rewards, 4, scaling), ::testing::Each(0));
}

TEST(GeneralisedAdvantages, CarryTheScoreBackToEveryToken) {
  const std::vector<float> rewards = {0, 0, 2}, values = {0, 0, 0};
  EXPECT_THAT(generalised_advantages(rewards, values, 1, 1).returns, ElementsAre(2, 2, 2));
  EXPECT_THAT(generalised_advantages(rewards, values, 0.5, 0.5).advantages, ElementsAre(0.125, 0.5, 2));
}

TEST(Whiten, GivesZeroForOneValue) {
  std::vector<float> values = {3};
  whiten(values, false);
  EXPECT_THAT(values, ElementsAre(0));
}

}  // namespace
}  // namespace drover::train
