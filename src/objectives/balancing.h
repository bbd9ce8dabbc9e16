// The routers' balancing loss, added to another objective in training. It is transformers' for one row at a time,
// pooled over blocks, and rows weigh by their tokens.
#pragma once

#include "engine/engine.h"
#include "objectives/router_metrics.h"

namespace drover {

class WithBalancing final : public Objective {
 public:
  // `tokens` are those of the step on all ranks. For a dense model it adds nothing. Keeps the references.
  WithBalancing(Objective& main, const ModelDescription& model, const Decoder& decoder, int64_t tokens);

  at::Tensor add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x, bool with_gradient) override;

  // Of the whole step; nothing for a dense model. All ranks call it.
  std::optional<RouterMetrics> metrics(const Group& world) const;

 private:
  Objective& main_;
  const ModelDescription& model_;
  const Decoder& decoder_;
  int64_t tokens_;
  // This rank's shares.
  at::Tensor loss_;
  at::Tensor block_picks_;
  at::Tensor dropped_picks_;
};

}  // namespace drover
