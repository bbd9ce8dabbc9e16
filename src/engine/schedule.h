// A step as a list of instructions over units and micro-batches. It holds no tensor, so it can be run or just counted.
#pragma once

#include <cstdint>
#include <vector>

#include "params/placement.h"

namespace drover::engine {

enum class Action {
  forward,               // Keeps nothing for a backward pass.
  forward_saving,        // Keeps what its backward pass needs.
  forward_saving_input,  // Keeps only its input, for a recompute.
  recompute,             // From that input, what forward_saving would have kept.
  loss,                  // The head and the objective, with no gradient.
  loss_with_gradient,    // Their forward and backward in one pass.
  backward,

  receive,  // Starts to bring the named tensors from the pipeline stage before. Their first use waits.
  send,     // To the stage after.
  receive_gradient,
  send_gradient,

  // These four are in the order of params::Move.
  fetch,    // Takes room for the payload and starts to bring it. Its first use waits for it.
  put,      // Starts to send the payload away.
  reduce,   // The step's last put of gradients, which also sums them over every rank that has a part.
  release,  // Waits for that, and frees the room.
};

constexpr bool computes(Action action) { return action <= Action::backward; }

// What a unit has that can be away between its uses.
enum class Payload { none, weights, gradients, activations };

struct Instruction {
  Action action = Action::forward;
  int64_t unit = 0;
  int64_t micro_batch = 0;
  Payload payload = Payload::none;

  bool operator==(const Instruction&) const = default;
};

using Schedule = std::vector<Instruction>;

// For one pipeline rank, which alternates forward and backward passes once the pipeline is full. The backward pass
// stops at the first trainable unit. The rank's first `recomputed_blocks` blocks that have one are recomputed.
Schedule training_schedule(const params::LocalShard& shard, int64_t micro_batches, int64_t recomputed_blocks);
Schedule evaluation_schedule(const params::LocalShard& shard, int64_t micro_batches);

constexpr Action receive_answering(Action send) {
  return send == Action::send ? Action::receive_gradient : Action::receive;
}
// The receive from the same neighbour that directly follows `send`, which is an element of `schedule`, or null. The two
// start as one group, and end together.
const Instruction* receive_after(const Instruction& send, const Schedule& schedule);

// The blocks among `units`, a vision tower's too, that have a backward pass.
std::vector<int64_t> recomputable_blocks(const params::ParameterTable& table, std::vector<int64_t> units);

}  // namespace drover::engine
