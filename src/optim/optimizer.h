// Clipping and the update, over the store's trained parameters. All of its state is in the store.
#pragma once

#include "optim/muon.h"

namespace drover {

class Optimizer {
 public:
  Optimizer(const UpdateContext& context);

  // Of the gradients that this rank is in charge of, without their scale and before clipping. This is where a step
  // waits for the device.
  double sum_of_squares() const;

  // Clips, updates the masters and the weights, and zeroes the gradients. `step` counts from 1. All ranks call it.
  void update(int64_t step, double learning_rate, double norm) const;
  void discard_gradients() const;

 private:
  UpdateContext context_;
  Muon muon_;
  std::vector<Piece> elementwise_;  // The trained pieces that Muon leaves.
};

}  // namespace drover
