#include "generate/sampling.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

namespace drover {
namespace {

void drop_below(double least, std::vector<double>& weights) {
  std::ranges::replace_if(weights, [&](double weight) { return weight < least; }, 0);
}

double kth_largest(std::vector<double> weights, int64_t k) {
  std::ranges::nth_element(weights, weights.begin() + k - 1, std::greater());
  return weights[k - 1];
}

// The least of the fewest weights that make up `share` of all.
double least_in_nucleus(std::vector<double> weights, double share) {
  const double total = std::reduce(weights.begin(), weights.end());
  // These cannot be needed, since all of them together are less than what may be left out. Few remain to sort.
  std::erase_if(weights,
                [least = (1 - share) * total / static_cast<double>(weights.size())](double it) { return it < least; });
  std::ranges::sort(weights, std::greater());
  for (double sum = 0; const double weight : weights) {
    sum += weight;
    if (sum >= share * total) return weight;
  }
  return weights.back();
}

}  // namespace

SampledToken sample_token(std::span<const float> logits, const SamplingOptions& options, double uniform) {
  const auto best = std::ranges::max_element(logits);
  if (options.temperature == 0) return {static_cast<TokenId>(best - logits.begin())};

  std::vector<double> weights;
  weights.reserve(logits.size());
  double total = 0, expected = 0;
  for (const float logit : logits) {
    const double exponent = (logit - *best) / options.temperature;
    total += weights.emplace_back(std::exp(exponent));
    expected += weights.back() * exponent;
  }
  if (options.top_k > 0 && options.top_k < std::ssize(weights))
    drop_below(kth_largest(weights, options.top_k), weights);
  if (options.top_p < 1) drop_below(least_in_nucleus(weights, options.top_p), weights);
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  const auto chosen = std::upper_bound(weights.begin(), weights.end() - 1, uniform * weights.back());
  return {static_cast<TokenId>(chosen - weights.begin()), std::log(total) - expected / total};
}

}  // namespace drover
