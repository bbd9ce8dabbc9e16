// A process reward model's loss: the mean cross-entropy of its verdicts on the steps.
#pragma once

#include "train/losses/targets.h"

namespace drover::train {

class StepLabelLoss final : public engine::LossFunction {
 public:
  // `steps` is their number in all micro-batches on all ranks. A target is the label of its own token.
  StepLabelLoss(const model::Decoder& decoder, double steps)
      : decoder_(decoder), steps_(steps), means_(decoder, {"loss", "accuracy"}) {}

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;
  Means means() const { return means_.over_ranks(); }

 private:
  const model::Decoder& decoder_;
  double steps_;
  DeviceMeans means_;
};

}  // namespace drover::train
