// Next-token prediction. The loss is summed over every micro-batch and divided once, by their whole weight.
#pragma once

#include "train/losses/targets.h"

namespace drover::train {

class LanguageModelLoss final : public engine::LossFunction {
 public:
  // `total_weight` is that of all micro-batches on all ranks, which is needed before the first backward pass.
  LanguageModelLoss(const config::ObjectiveConfig& config, const model::Decoder& decoder, double total_weight);

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;
  Means means() const { return means_.over_ranks(); }

 private:
  const model::Decoder& decoder_;
  kernels::LossOptions options_;
  std::optional<model::EntropyFactor> entropy_factor_;
  double total_weight_;
  DeviceMeans means_;
};

}  // namespace drover::train
