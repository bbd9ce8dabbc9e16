#include "train/losses/advantages.h"

#include <cmath>

namespace drover::train {

Spread::Spread(std::span<const std::optional<double>> values) {
  for (const std::optional<double>& value : values) {
    if (!value) continue;
    const double step = *value - mean;
    mean += step / static_cast<double>(++count);
    deviation += step * (*value - mean);
  }
  deviation = count > 1 ? std::sqrt(deviation / static_cast<double>(count - 1)) : 0;
}

std::vector<double> group_advantages(std::span<const std::optional<double>> rewards, int64_t group,
                                     config::RewardScaling scaling) {
  constexpr double epsilon = 1e-4;  // TRL's.
  const Spread of_all(rewards);
  std::vector<double> advantages;
  for (size_t first = 0; first < rewards.size(); first += group) {
    const Spread spread(rewards.subspan(first, group));
    const double scale = scaling == config::RewardScaling::none
                             ? 1
                             : (scaling == config::RewardScaling::batch ? of_all : spread).deviation + epsilon;
    for (const std::optional<double>& reward : rewards.subspan(first, group))
      advantages.push_back(reward ? (*reward - spread.mean) / scale : 0);
  }
  return advantages;
}

TokenAdvantages generalised_advantages(std::span<const float> rewards, std::span<const float> values, double gamma,
                                       double lambda) {
  TokenAdvantages result{std::vector<float>(rewards.size()), std::vector<float>(rewards.size())};
  double advantage = 0, next_value = 0;
  for (int64_t token = std::ssize(rewards) - 1; token >= 0; --token) {
    advantage = rewards[token] + gamma * next_value - values[token] + gamma * lambda * advantage;
    next_value = values[token];
    result.advantages[token] = static_cast<float>(advantage);
    result.returns[token] = static_cast<float>(advantage + next_value);
  }
  return result;
}

void whiten(std::vector<float>& values, bool keeps_mean) {
  const Spread spread(std::vector<std::optional<double>>(values.begin(), values.end()));
  const double scale = 1 / std::sqrt(spread.deviation * spread.deviation + 1e-8);
  for (float& value : values)
    value = static_cast<float>((value - spread.mean) * scale + (keeps_mean ? spread.mean : 0));
}

}  // namespace drover::train
