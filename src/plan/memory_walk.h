// The second interpreter of a schedule: it counts the bytes that the engine would hold.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "plan/dry_run.h"
#include "plan/memory_plan.h"

namespace drover::plan {

// What the store has for a unit.
struct UnitStore {
  Breakdown kept;     // Between its uses, on the device or offloaded.
  Breakdown fetched;  // What a use adds on the device.
};

class MemoryWalk {
 public:
  MemoryWalk(const Breakdown& resident, const std::vector<UnitStore>& stored, const Choices& choices)
      : held_(resident), stored_(stored), choices_(choices) {}

  const Breakdown& peak() const { return peak_; }
  int64_t most_activations_away() const { return most_away_; }

  void add_moment(int64_t workspace) {
    Breakdown moment = held_;
    moment.workspace += workspace;
    if (moment.total() > peak_.total()) peak_ = moment;
  }

  // Generation holds all of the rank's weights and a KV cache.
  void add_generation(int64_t cache, int64_t workspace) {
    const Breakdown before = held_;
    for (const UnitStore& unit : stored_) held_.weights += choices_.fetches_weights() ? unit.fetched.weights : 0;
    held_.activations += cache;
    add_moment(workspace);
    held_ = before;
  }

  void follow(const engine::Schedule& schedule, const ActivationBytes& working) {
    const int64_t at_start = held_.activations;
    std::map<int64_t, int64_t> computations_left;
    for (const engine::Instruction& next : schedule)
      computations_left[next.micro_batch] += engine::computes(next.action) ? 1 : 0;
    std::set<int64_t> started;
    std::set<engine::Action> sending;  // One send in each direction may still be under way.
    std::set<int64_t> arriving;        // Micro-batches whose input has room, and has not been used yet.
    held_.activations += working.hidden_states;
    for (const engine::Instruction& next : schedule) {
      if (next.payload != engine::Payload::none) {
        move(next);
      } else if (engine::computes(next.action)) {
        if (started.insert(next.micro_batch).second) held_.activations += working.context;
        if (arriving.erase(next.micro_batch) > 0) held_.activations -= working.hidden_states;
        compute(next, working);
        if (--computations_left[next.micro_batch] == 0) held_.activations -= working.context;
      } else if (next.action == engine::Action::send || next.action == engine::Action::send_gradient) {
        if (sending.insert(next.action).second) held_.activations += working.hidden_states;
        if (engine::receive_after(next, schedule) == nullptr) continue;
        add_moment(0);
        sending.erase(next.action);
        held_.activations -= working.hidden_states;
      } else {
        arriving.insert(next.micro_batch);
        held_.activations += working.hidden_states;
      }
    }
    held_.activations = at_start;
  }

  // Two moments that `follow` would also meet: each unit at work, and the end of a forward pass.
  void glance(const params::LocalShard& shard, const ActivationBytes& working, bool trains, int64_t micro_batches) {
    for (const int64_t unit : shard.own_units())
      add_moment(working.units[unit].forward + (choices_.fetches_weights() ? stored_[unit].fetched.weights : 0));
    if (!trains || choices_.offload_activations) return;
    // The pipeline is filled with so many micro-batches, at least, before the first backward pass.
    const int64_t in_flight =
        shard.mesh.virtual_stages > 1 ? 1 : std::min(micro_batches, shard.mesh.size.pipeline - shard.at.pipeline);
    int64_t saved = 0;
    for (int64_t index = 0; const int64_t unit : engine::recomputable_blocks(shard.table, shard.own_units()))
      saved += in_flight *
               (index++ < choices_.recomputed_blocks ? working.units[unit].checkpointed : working.units[unit].saved);
    add_moment(saved);
  }

 private:
  void compute(const engine::Instruction& next, const ActivationBytes& working) {
    const UnitBytes& unit = working.units[next.unit];
    int64_t& held_for_backward = saved_[{next.unit, next.micro_batch}];
    const int64_t before = held_for_backward;
    add_moment(next.action == engine::Action::backward || next.action == engine::Action::loss_with_gradient
                   ? unit.backward
                   : unit.forward);
    if (next.action == engine::Action::forward_saving_input) held_for_backward = unit.checkpointed;
    if (next.action == engine::Action::forward_saving || next.action == engine::Action::recompute)
      held_for_backward = unit.saved;
    if (next.action == engine::Action::backward) held_for_backward = 0;
    held_.activations += held_for_backward - before;
  }

  void move(const engine::Instruction& next) {
    const int64_t sign = next.action == engine::Action::fetch ? 1 : next.action == engine::Action::release ? -1 : 0;
    const UnitStore& unit = stored_[next.unit];
    const bool shards_gradients = choices_.mesh.shards_gradients();
    if (next.payload == engine::Payload::weights) held_.weights += sign * unit.fetched.weights;
    if (next.payload == engine::Payload::gradients && (shards_gradients || choices_.offload_params)) {
      held_.gradients += sign * unit.fetched.gradients;
      // An offloaded shard is on the device from the put to the release.
      if (shards_gradients && choices_.offload_params && sign <= 0)
        held_.gradients += (sign < 0 ? -1 : 1) * unit.kept.gradients;
    }
    if (next.payload != engine::Payload::activations) return;
    const int64_t held_for_backward = saved_[{next.unit, next.micro_batch}];
    held_.activations += sign * held_for_backward;
    away_ -= sign * held_for_backward;
    most_away_ = std::max(most_away_, away_);
  }

  Breakdown held_;
  Breakdown peak_;
  const std::vector<UnitStore>& stored_;
  const Choices& choices_;
  std::map<std::pair<int64_t, int64_t>, int64_t> saved_;  // By unit and micro-batch.
  int64_t away_ = 0;
  int64_t most_away_ = 0;
};

}  // namespace drover::plan
