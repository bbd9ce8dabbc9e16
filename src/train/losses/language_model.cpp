#include "train/losses/language_model.h"

namespace drover::train {

LanguageModelLoss::LanguageModelLoss(const config::ObjectiveConfig& config, const model::Decoder& decoder,
                                     double total_weight)
    : decoder_(decoder),
      options_{static_cast<float>(config.label_smoothing_factor), static_cast<float>(config.z_loss)},
      entropy_factor_(config.use_eaft ? std::optional(model::EntropyFactor{config.eaft_k, config.eaft_alpha})
                                      : std::nullopt),
      total_weight_(total_weight),
      means_(decoder, {"loss"}) {}

at::Tensor LanguageModelLoss::add_loss(const model::ForwardContext& context, const data::MicroBatch& batch,
                                       const at::Tensor& x, bool with_gradient) {
  const OwnTargets own(decoder_, context, batch);
  const at::Tensor weights = decoder_.upload(own.weights);
  const model::Targets targets{.rows = own.rows,
                               .tokens = own.tokens,
                               .weights = weights.div(total_weight_).to(at::kFloat),
                               .entropy_factor = entropy_factor_};
  const model::HeadResult result = decoder_.head().cross_entropy(context, x, targets, options_, with_gradient);
  means_.add("loss", result.losses, weights);
  return result.x_grad;
}

}  // namespace drover::train
