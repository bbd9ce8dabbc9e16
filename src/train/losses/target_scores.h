// A forward pass that keeps one number for each target: its log-probability, or what a scalar head gives its token.
#pragma once

#include "train/losses/targets.h"

namespace drover::train {

// fp32 [targets]
at::Tensor log_probabilities(const model::Decoder& decoder, const model::ForwardContext& context, const at::Tensor& x,
                             const OwnTargets& targets, double temperature);

class TargetScores final : public engine::LossFunction {
 public:
  // `targets` are those of all micro-batches on all ranks.
  TargetScores(const model::Decoder& decoder, int64_t targets, double temperature);

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;
  // In the order of the rows. All ranks call it, and get the same.
  std::vector<float> over_ranks() const { return shared_with_all(scores_, decoder_.ranks()); }

  // Of a vector in which each tensor-parallel group has filled in its own elements, and left the others zero.
  static std::vector<float> shared_with_all(const at::Tensor& own, const comm::Ranks& ranks);

 private:
  const model::Decoder& decoder_;
  double temperature_;
  at::Tensor scores_;
};

}  // namespace drover::train
