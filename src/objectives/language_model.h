// Next-token prediction. The loss is summed over every micro-batch and divided once, by their whole weight.
#pragma once

#include "engine/engine.h"

namespace drover {

int64_t count_targets(const MicroBatch& batch);

class LanguageModelLoss final : public Objective {
 public:
  // `batches` are all that will be added; their weight is needed before the first backward pass.
  LanguageModelLoss(const Config& config, const Decoder& decoder, std::span<const MicroBatch> batches);

  at::Tensor add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x, bool with_gradient) override;

  double total_weight() const { return total_weight_; }
  // Waits for the device.
  double weighted_sum() const { return weighted_sum_.item<double>(); }
  double mean() const { return weighted_sum() / total_weight_; }

 private:
  const Decoder& decoder_;
  kernels::LossOptions options_;
  double total_weight_ = 0;
  at::Tensor weighted_sum_;
};

}  // namespace drover
