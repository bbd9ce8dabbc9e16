// Next-token prediction. The loss is summed over every micro-batch and divided once, by their whole weight.
#pragma once

#include "objectives/targets.h"

namespace drover {

class LanguageModelLoss final : public Objective {
 public:
  // `total_weight` is that of all micro-batches on all ranks, which is needed before the first backward pass.
  LanguageModelLoss(const Config& config, const Decoder& decoder, double total_weight);

  at::Tensor add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x, bool with_gradient) override;
  Means means() const { return means_.over_ranks(); }

 private:
  const Decoder& decoder_;
  kernels::LossOptions options_;
  std::optional<EntropyFactor> entropy_factor_;
  double total_weight_;
  DeviceMeans means_;
};

}  // namespace drover
