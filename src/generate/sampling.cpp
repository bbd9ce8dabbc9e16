#include "generate/sampling.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.h"

namespace drover {

TokenId sample_token(std::span<const float> logits, double temperature, double uniform) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw RunError("The model gives logits that are not finite, so its weights are probably damaged.");
  }
  const auto best = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<TokenId>(best - logits.begin());

  std::vector<double> cumulative;
  cumulative.reserve(logits.size());
  for (double sum = 0; const float logit : logits) cumulative.push_back(sum += std::exp((logit - *best) / temperature));
  const auto chosen = std::upper_bound(cumulative.begin(), cumulative.end() - 1, uniform * cumulative.back());
  return static_cast<TokenId>(chosen - cumulative.begin());
}

}  // namespace drover
