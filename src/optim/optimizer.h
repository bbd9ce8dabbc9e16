// Clipping and the update, over the store's trained parameters. All of its state is in the store.
#pragma once

#include "config/config.h"
#include "ops/operations.h"
#include "store/store.h"

namespace drover {

// For StoreOptions::optimizer_slots.
int64_t optimizer_slots(OptimizerKind kind);

class Optimizer {
 public:
  // Keeps the references.
  Optimizer(const Config& config, const ParameterTable& table, const ops::Operations& operations, const Store& store)
      : config_(config), table_(table), operations_(operations), store_(store) {}

  // Over all gradients, before clipping. This is where a step waits for the device.
  double gradient_norm() const;

  // Clips, updates the masters and the weights, and zeroes the gradients. `step` counts from 1.
  void update(int64_t step, double learning_rate, double norm) const;

 private:
  const Config& config_;
  const ParameterTable& table_;
  const ops::Operations& operations_;
  const Store& store_;
};

}  // namespace drover
