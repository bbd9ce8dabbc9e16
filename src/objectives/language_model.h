// Next-token prediction. The loss is summed over every micro-batch and divided once, by their whole weight.
#pragma once

#include "engine/engine.h"

namespace drover {

class LanguageModelLoss final : public Objective {
 public:
  // `total_weight` is that of all micro-batches on all ranks, which is needed before the first backward pass.
  LanguageModelLoss(const Config& config, const Decoder& decoder, double total_weight);

  at::Tensor add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x, bool with_gradient) override;

  // This rank's share, to be summed over ranks. Waits for the device.
  double weighted_sum() const { return weighted_sum_.item<double>(); }

 private:
  const Decoder& decoder_;
  kernels::LossOptions options_;
  double total_weight_;
  at::Tensor weighted_sum_;
};

}  // namespace drover
