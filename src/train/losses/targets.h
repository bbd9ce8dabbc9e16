// What objectives share: finding a rank's targets, and adding up metrics on the device.
#pragma once

#include "engine/engine.h"
#include "train/losses/means.h"

namespace drover::train {

// The targets among a rank's tokens of a micro-batch.
struct OwnTargets {
  OwnTargets(const model::Decoder& decoder, const model::ForwardContext& context, const data::MicroBatch& batch);

  // Of a vector with an element for each target of the step.
  at::Tensor part_of(const at::Tensor& all) const { return all.narrow(0, first, rows.size(0)); }

  int64_t first;  // Among the step's targets.
  std::vector<int64_t> documents;
  std::vector<double> weights;
  at::Tensor rows;  // In the hidden states.
  at::Tensor tokens;
};

// Sums that stay on the device until the step is over.
class DeviceMeans {
 public:
  // `names` are known beforehand, since ranks without the head never add to them.
  DeviceMeans(const model::Decoder& decoder, std::vector<std::string> names);

  // Adds the sum of `values` x `weights`, and of `weights`. Tensor-parallel ranks all have them, and one counts.
  void add(const std::string& name, const at::Tensor& values, const at::Tensor& weights) const;
  void add(const std::string& name, const at::Tensor& values) const {
    add(name, values, values.new_ones(values.sizes()));
  }

  // All ranks call it. It waits for the device.
  Means over_ranks() const;

 private:
  const comm::Ranks& ranks_;
  std::vector<std::string> names_;
  at::Tensor sums_;  // [names, 2]
};

}  // namespace drover::train
