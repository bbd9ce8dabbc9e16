// From rewards to how much better than expected each completion, or each of its tokens, was.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "config/config.h"

namespace drover::train {

// The mean and the sample deviation of the values that are set; 0 where there are too few.
struct Spread {
  explicit Spread(std::span<const std::optional<double>> values);

  int64_t count = 0;
  double mean = 0;
  double deviation = 0;
};

// GRPO's, for `group` completions of one prompt after another. A completion without a reward has no advantage, and does
// not count for the others.
std::vector<double> group_advantages(std::span<const std::optional<double>> rewards, int64_t group,
                                     config::RewardScaling scaling);

struct TokenAdvantages {
  std::vector<float> advantages;
  std::vector<float> returns;
};

// The generalised advantage estimate for one completion. `values` are from before each token, and nothing follows the
// last.
TokenAdvantages generalised_advantages(std::span<const float> rewards, std::span<const float> values, double gamma,
                                       double lambda);

// To a deviation of 1, and unless the mean is kept, to a mean of 0.
void whiten(std::vector<float>& values, bool keeps_mean);

}  // namespace drover::train
