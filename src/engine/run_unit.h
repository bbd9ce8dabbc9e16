// One unit's part of a schedule. The engine runs it with data, and the planner without.
#pragma once

#include "engine/schedule.h"
#include "model/unit.h"

namespace drover::engine {

// `action` is a forward pass of any kind, a recompute or a backward pass. `saved` is what the unit keeps for this
// micro-batch from one action to the next.
void run_unit(Action action, const model::Unit& unit, const model::ForwardContext& context, model::SavedTensors& saved);

}  // namespace drover::engine
