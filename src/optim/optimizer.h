// Clipping and the update, over the store's trained parameters. All of its state is in the store.
#pragma once

#include "config/config.h"
#include "ops/operations.h"
#include "store/store.h"

namespace drover {

class Optimizer {
 public:
  // Keeps the references.
  Optimizer(const Config& config, const ParameterTable& table, const ops::Operations& operations, Store& store)
      : config_(config), table_(table), operations_(operations), store_(store) {}

  // Of the gradients that this rank is in charge of, before clipping. This is where a step waits for the device.
  double sum_of_squares() const;

  // Clips, updates the masters and the weights, and zeroes the gradients. `step` counts from 1.
  void update(int64_t step, double learning_rate, double norm) const;

 private:
  const Config& config_;
  const ParameterTable& table_;
  const ops::Operations& operations_;
  Store& store_;
};

}  // namespace drover
