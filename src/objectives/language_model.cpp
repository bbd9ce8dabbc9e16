#include "objectives/language_model.h"

#include <algorithm>
#include <numeric>

namespace drover {

int64_t count_targets(const MicroBatch& batch) {
  return std::ssize(batch.targets) - std::ranges::count(batch.targets, not_trained);
}

LanguageModelLoss::LanguageModelLoss(const Config& config, const Decoder& decoder, std::span<const MicroBatch> batches)
    : decoder_(decoder),
      options_{static_cast<float>(config.label_smoothing_factor), static_cast<float>(config.z_loss)},
      weighted_sum_(decoder.upload(std::vector{0.0})) {
  for (const MicroBatch& batch : batches) {
    total_weight_ = std::accumulate(batch.weights.begin(), batch.weights.end(), total_weight_);
  }
}

at::Tensor LanguageModelLoss::add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x,
                                       bool with_gradient) {
  std::vector<int64_t> rows;
  std::vector<int64_t> tokens;
  std::vector<double> weights;
  for (int64_t row = 0; row < std::ssize(batch.targets); ++row) {
    if (batch.targets[row] == not_trained) continue;
    rows.push_back(row);
    tokens.push_back(batch.targets[row]);
    weights.push_back(batch.weights[row]);
  }
  const at::Tensor weight = decoder_.upload(weights);
  const Targets targets{decoder_.upload(rows), decoder_.upload(tokens), weight.div(total_weight_).to(at::kFloat)};
  const HeadResult result = decoder_.head().cross_entropy(pass, x, targets, options_, with_gradient);
  weighted_sum_.add_(weight.mul(result.losses).sum());
  return result.x_grad;
}

}  // namespace drover
