// A step as a list of instructions over units and micro-batches. It holds no tensor, so it can be run or just counted.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/placement.h"

namespace drover {

enum class Action {
  forward,               // Keeps nothing for a backward pass.
  forward_saving,        // Keeps what its backward pass needs.
  forward_saving_input,  // Keeps only its input, for a recompute.
  recompute,             // From that input, what forward_saving would have kept.
  loss,                  // The head and the objective, with no gradient.
  loss_with_gradient,    // Their forward and backward in one pass.
  backward,

  receive,  // The residual stream from the pipeline stage before,
  send,     // and to the one after.
  receive_gradient,
  send_gradient,

  fetch,    // Takes room for the cargo and starts to bring it. Its first use waits for it.
  put,      // Starts to send the cargo away.
  reduce,   // The step's last put of gradients, which also sums them over every rank that has a part.
  release,  // Waits for that, and frees the room.
};

constexpr bool computes(Action action) { return action <= Action::backward; }

// What a unit has that can be away between its uses.
enum class Cargo { none, weights, gradients, activations };

struct Instruction {
  Action action = Action::forward;
  int64_t unit = 0;
  int64_t micro_batch = 0;
  Cargo cargo = Cargo::none;

  bool operator==(const Instruction&) const = default;
};

using Schedule = std::vector<Instruction>;

// For one pipeline stage, which alternates forward and backward passes once the pipeline is full. The backward pass
// stops at the first trainable unit. The stage's first `recomputed_blocks` blocks that have one are recomputed.
Schedule training_schedule(const ModelShare& share, int64_t micro_batches, int64_t recomputed_blocks);
Schedule evaluation_schedule(const ModelShare& share, int64_t micro_batches);

// The blocks among `units` that have a backward pass.
Range recomputable_blocks(const ParameterTable& table, const Range& units);

}  // namespace drover
