// A step as a list of instructions over units and micro-batches. It holds no tensor, so it can be run or just counted.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/parameter_table.h"

namespace drover {

enum class Action {
  forward,               // Keeps nothing for a backward pass.
  forward_saving,        // Keeps what its backward pass needs.
  forward_saving_input,  // Keeps only its input, for a recompute.
  recompute,             // From that input, what forward_saving would have kept.
  loss,                  // The head and the objective, with no gradient.
  loss_with_gradient,    // Their forward and backward in one pass.
  backward,
};

struct Instruction {
  Action action = Action::forward;
  int64_t unit = 0;
  int64_t micro_batch = 0;

  bool operator==(const Instruction&) const = default;
};

using Schedule = std::vector<Instruction>;

// The backward pass stops at the first trainable unit. The first `recomputed_blocks` blocks that have a backward pass
// are recomputed.
Schedule training_schedule(const ParameterTable& table, int64_t micro_batches, int64_t recomputed_blocks);
Schedule evaluation_schedule(const ParameterTable& table, int64_t micro_batches);

}  // namespace drover
