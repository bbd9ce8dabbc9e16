#include "objectives/language_model.h"

namespace drover {

LanguageModelLoss::LanguageModelLoss(const Config& config, const Decoder& decoder, double total_weight)
    : decoder_(decoder),
      options_{static_cast<float>(config.label_smoothing_factor), static_cast<float>(config.z_loss)},
      total_weight_(total_weight),
      weighted_sum_(decoder.upload(std::vector{0.0})) {}

at::Tensor LanguageModelLoss::add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x,
                                       bool with_gradient) {
  std::vector<int64_t> rows;
  std::vector<int64_t> tokens;
  std::vector<double> weights;
  for (int64_t row = pass.tokens.first; row < pass.tokens.end(); ++row) {
    if (batch.targets[row] == not_trained) continue;
    rows.push_back(row - pass.tokens.first);
    tokens.push_back(batch.targets[row]);
    weights.push_back(batch.weights[row]);
  }
  const at::Tensor weight = decoder_.upload(weights);
  const Targets targets{decoder_.upload(rows), decoder_.upload(tokens), weight.div(total_weight_).to(at::kFloat)};
  const HeadResult result = decoder_.head().cross_entropy(pass, x, targets, options_, with_gradient);
  if (pass.ranks.tensor.leads()) weighted_sum_.add_(weight.mul(result.losses).sum());
  return result.x_grad;
}

}  // namespace drover
