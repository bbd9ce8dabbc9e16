// Clipping and the update, over the store's trained parameters. All of its state is in the store.
#pragma once

#include "params/lisa.h"
#include "train/optim/muon.h"

namespace drover::train {

class Optimizer {
 public:
  Optimizer(const UpdateContext& context)
      : context_(context), muon_(context), updates_(context.config, context.table) {}

  // This rank's share of the gradient's, without their scale and before clipping. This is where a step
  // waits for the device.
  double sum_of_squares() const;

  // Clips, updates the masters and the weights, and zeroes the gradients. `step` counts from 1. All ranks call it.
  void update(int64_t step, double learning_rate, double norm);
  void discard_gradients() const;

 private:
  std::vector<params::Chunk> elementwise_chunks()
      const;  // Those that Muon leaves, and that are not frozen in this step.

  UpdateContext context_;
  Muon muon_;
  params::UnitUpdates updates_;
};

}  // namespace drover::train
