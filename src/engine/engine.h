// Runs a schedule.
#pragma once

#include "model/decoder.h"
#include "plan/schedule.h"

namespace drover {

// What is done with the last block's output.
class Objective {
 public:
  virtual ~Objective() = default;

  // Adds the micro-batch's share to the step's loss. With `with_gradient`, returns the gradient of `x`.
  virtual at::Tensor add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x, bool with_gradient) = 0;
};

// Gradients are added to the store's. Without a seed, dropout is off.
void run_schedule(const Schedule& schedule, const Decoder& decoder, std::span<const MicroBatch> batches,
                  const std::optional<DropoutSeed>& dropout, Objective& objective);

}  // namespace drover
