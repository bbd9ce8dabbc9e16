// Runs a schedule.
#pragma once

#include "engine/schedule.h"
#include "model/decoder.h"
#include "params/store.h"

namespace drover::engine {

// What is done with the last block's output.
class LossFunction {
 public:
  virtual ~LossFunction() = default;

  // Adds the micro-batch's share to the step's loss. With `with_gradient`, returns the gradient of `x`.
  virtual at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                              bool with_gradient) = 0;
};

class Engine {
 public:
  // Keeps the references. `tier` takes offloaded activations, and may be null if no schedule has any.
  Engine(const model::Decoder& decoder, params::Store& store, backend::OffloadTier* tier, const comm::Job& job)
      : decoder_(decoder), store_(store), tier_(tier), job_(job) {}

  const model::Decoder& decoder() const { return decoder_; }

  // Gradients are added to the store's. Without a seed, dropout is off. Only generation has a `cache`.
  void run(const Schedule& schedule, std::span<const data::MicroBatch> batches,
           const std::optional<model::DropoutSeed>& dropout, LossFunction& loss_function,
           model::DecodeCache* cache = nullptr) const;

  // Fetches or releases the weights of all units, for many schedules that have no transfers of their own.
  void move_all_weights(params::Move move) const;
  void move_head_weights(params::Move move) const;  // The same for the head alone.

 private:
  const model::Decoder& decoder_;
  params::Store& store_;
  backend::OffloadTier* tier_;
  const comm::Job& job_;
};

}  // namespace drover::engine
