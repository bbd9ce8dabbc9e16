// The reference kernel of sampling. It sorts, and reads the rows' random streams on the host.
#include <ATen/TensorOperators.h>

#include "backend/ops/operations.h"
#include "backend/ops/upload.h"
#include "base/random.h"

namespace drover::ops {
namespace {

at::Tensor uniform_numbers(const Draws& draws) {
  const std::vector<int64_t> keys = download<int64_t>(draws.keys), indices = download<int64_t>(draws.indices);
  std::vector<double> numbers(keys.size());
  std::ranges::transform(keys, indices, numbers.begin(), random_uniform);
  return upload(numbers, draws.keys.device()).unsqueeze(1);
}

void keep_likeliest(const at::Tensor& weights, const kernels::SamplingOptions& options) {
  const bool has_top_k = options.top_k > 0 && options.top_k < weights.size(1);
  if (!has_top_k && options.top_p >= 1) return;
  const at::Tensor sorted = std::get<0>(weights.sort(1, /*descending=*/true));
  if (has_top_k) sorted.masked_fill_(sorted < sorted.narrow(1, options.top_k - 1, 1), 0);
  const at::Tensor sums = sorted.cumsum(1);
  const at::Tensor last_kept = (sums < options.top_p * sums.slice(1, -1)).sum(1, true);
  weights.masked_fill_(weights < sorted.gather(1, last_kept), 0);
}

}  // namespace

void Operations::sample(const at::Tensor& logits, const kernels::SamplingOptions& options, const Draws& draws) const {
  if (options.temperature == 0) {
    draws.tokens.copy_(logits.argmax(1));
    draws.entropies.zero_();
  } else {
    const at::Tensor uniform = uniform_numbers(draws);
    // A few rows at a time, since each takes several copies in fp64.
    const int64_t step = rows_per_chunk(logits.size(0), 8 * logits.size(1));
    for (int64_t first = 0; first < logits.size(0); first += step) {
      const auto rows = [&](const at::Tensor& all) { return all.slice(0, first, first + step); };
      const at::Tensor wide = rows(logits).to(at::kDouble);
      const at::Tensor weights = wide.sub_(wide.amax(1, true)).div_(options.temperature).softmax(1);
      rows(draws.entropies).copy_(weights.xlogy(weights).sum(1).neg_());
      keep_likeliest(weights, options);
      if (options.min_p > 0) weights.masked_fill_(weights < options.min_p * weights.amax(1, true), 0);
      const at::Tensor sums = weights.cumsum(1);
      rows(draws.tokens).copy_((sums.slice(1, 0, -1) <= rows(uniform) * sums.slice(1, -1)).sum(1));
    }
  }
  draws.tokens.masked_fill_(logits.isfinite().all(1).logical_not_(), -1);
}

}  // namespace drover::ops
