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

class Engine {
 public:
  // Keeps the references. `tier` takes offloaded activations, and may be null if no schedule has any.
  Engine(const Decoder& decoder, Store& store, LowerTier* tier, const Job& job)
      : decoder_(decoder), store_(store), tier_(tier), job_(job) {}

  const Decoder& decoder() const { return decoder_; }

  // Gradients are added to the store's. Without a seed, dropout is off. Only generation has a `cache`.
  void run(const Schedule& schedule, std::span<const MicroBatch> batches, const std::optional<DropoutSeed>& dropout,
           Objective& objective, KeyValueCache* cache = nullptr) const;

  // Fetches or releases the weights of all units, for many schedules that have no transfers of their own.
  void move_all_weights(Action action) const;

 private:
  const Decoder& decoder_;
  Store& store_;
  LowerTier* tier_;
  const Job& job_;
};

}  // namespace drover
