// Clipping and the update, over the store's trained parameters. All of its state is in the store.
#pragma once

#include "optim/lisa.h"
#include "optim/muon.h"

namespace drover {

class Optimizer {
 public:
  Optimizer(const UpdateContext& context) : context_(context), muon_(context), updates_(context.table.units()) {}

  // Of the gradients that this rank is in charge of, without their scale and before clipping. This is where a step
  // waits for the device.
  double sum_of_squares() const;

  // Clips, updates the masters and the weights, and zeroes the gradients. `step` counts from 1. All ranks call it.
  void update(int64_t step, double learning_rate, double norm);
  void discard_gradients() const;

 private:
  std::vector<Piece> elementwise_pieces() const;  // Those that Muon leaves, and that do not rest.

  UpdateContext context_;
  Muon muon_;
  UnitUpdates updates_;
};

}  // namespace drover
