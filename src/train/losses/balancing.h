// The routers' load-balancing loss, added to another loss in training. It is transformers' for one sequence at a time,
// pooled over blocks, and sequences are weighted by their tokens.
#pragma once

#include "engine/engine.h"
#include "model/experts/experts.h"
#include "train/losses/router_metrics.h"

namespace drover::train {

class WithBalancing final : public engine::LossFunction {
 public:
  // `tokens` are those of the step on all ranks. For a dense model it adds nothing. Keeps the references.
  WithBalancing(engine::LossFunction& main, const model::Decoder& decoder, int64_t tokens);

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;

  // Of the whole step; nothing for a dense model. All ranks call it.
  std::optional<RouterMetrics> metrics() const;
  double coefficient() const { return experts_ != nullptr ? experts_->aux_loss_coef : 0; }

 private:
  engine::LossFunction& main_;
  const model::Decoder& decoder_;
  const model::ExpertsSpec* experts_;  // Null for a dense model.
  double expert_blocks_;
  int64_t tokens_;
  // This rank's shares.
  at::Tensor loss_;
  at::Tensor block_choices_;
  at::Tensor dropped_;
};

}  // namespace drover::train
