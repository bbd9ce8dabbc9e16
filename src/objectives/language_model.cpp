#include "objectives/language_model.h"

namespace drover {

LanguageModelLoss::LanguageModelLoss(const Config& config, const Decoder& decoder, double total_weight)
    : decoder_(decoder),
      options_{static_cast<float>(config.label_smoothing_factor), static_cast<float>(config.z_loss)},
      entropy_factor_(config.use_eaft ? std::optional(EntropyFactor{config.eaft_k, config.eaft_alpha}) : std::nullopt),
      total_weight_(total_weight),
      means_(decoder, {"loss"}) {}

at::Tensor LanguageModelLoss::add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x,
                                       bool with_gradient) {
  const OwnTargets own(decoder_, pass, batch);
  const at::Tensor weights = decoder_.upload(own.weights);
  const Targets targets{.rows = own.rows,
                        .tokens = own.tokens,
                        .weights = weights.div(total_weight_).to(at::kFloat),
                        .entropy_factor = entropy_factor_};
  const HeadResult result = decoder_.head().cross_entropy(pass, x, targets, options_, with_gradient);
  means_.add("loss", result.losses, weights);
  return result.x_grad;
}

}  // namespace drover
