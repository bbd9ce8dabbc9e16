// The second interpreter of a schedule: it counts the bytes that the engine would hold.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "plan/memory_plan.h"
#include "plan/working_bytes.h"

namespace drover {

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

  // Generation holds all of the rank's weights and a key/value cache.
  void add_rollout(int64_t cache, int64_t workspace) {
    const Breakdown before = held_;
    for (const UnitStore& unit : stored_) held_.weights += choices_.fetches_weights() ? unit.fetched.weights : 0;
    held_.activations += cache;
    add_moment(workspace);
    held_ = before;
  }

  void follow(const Schedule& schedule, const WorkingBytes& working) {
    const int64_t at_start = held_.activations;
    std::map<int64_t, int64_t> computations_left;
    for (const Instruction& next : schedule) computations_left[next.micro_batch] += computes(next.action) ? 1 : 0;
    std::set<int64_t> started;
    std::set<Action> sending;  // One stream in each direction may still be on its way.
    held_.activations += working.stream;
    for (const Instruction& next : schedule) {
      if (next.cargo != Cargo::none) {
        move(next);
      } else if (computes(next.action)) {
        if (started.insert(next.micro_batch).second) held_.activations += working.inputs;
        compute(next, working);
        if (--computations_left[next.micro_batch] == 0) held_.activations -= working.inputs;
      } else if ((next.action == Action::send || next.action == Action::send_gradient) &&
                 sending.insert(next.action).second) {
        held_.activations += working.stream;
      }
    }
    held_.activations = at_start;
  }

  // Two moments that `follow` would also meet: each unit at work, and the end of a forward pass.
  void glance(const ModelShare& share, const WorkingBytes& working, bool trains) {
    const Range kept = trains ? recomputable_blocks(share.table, share.units) : Range();
    int64_t saved = 0;
    for (int64_t unit = share.units.first; unit < share.units.end(); ++unit) {
      add_moment(working.units[unit].forward + (choices_.fetches_weights() ? stored_[unit].fetched.weights : 0));
      if (!kept.contains(unit) || choices_.offload_activations) continue;
      saved += working.stream + (unit < kept.first + choices_.recomputed_blocks ? 0 : working.units[unit].saved);
    }
    add_moment(saved);
  }

 private:
  void compute(const Instruction& next, const WorkingBytes& working) {
    const UnitBytes& unit = working.units[next.unit];
    const int64_t input = next.unit == 0 ? 0 : working.stream;
    int64_t& tape = tapes_[{next.unit, next.micro_batch}];
    const int64_t before = tape;
    add_moment(next.action == Action::backward || next.action == Action::loss_with_gradient ? unit.backward
                                                                                            : unit.forward);
    if (next.action == Action::forward_saving_input) tape = input;
    if (next.action == Action::forward_saving || next.action == Action::recompute) tape = input + unit.saved;
    if (next.action == Action::backward) tape = 0;
    held_.activations += tape - before;
  }

  void move(const Instruction& next) {
    const int64_t sign = next.action == Action::fetch ? 1 : next.action == Action::release ? -1 : 0;
    const UnitStore& unit = stored_[next.unit];
    const bool shards_gradients = choices_.mesh.shards_gradients();
    if (next.cargo == Cargo::weights) held_.weights += sign * unit.fetched.weights;
    if (next.cargo == Cargo::gradients && (shards_gradients || choices_.offload_params)) {
      held_.gradients += sign * unit.fetched.gradients;
      // An offloaded shard is on the device from the put to the release.
      if (shards_gradients && choices_.offload_params && sign <= 0)
        held_.gradients += (sign < 0 ? -1 : 1) * unit.kept.gradients;
    }
    if (next.cargo != Cargo::activations) return;
    const int64_t tape = tapes_[{next.unit, next.micro_batch}];
    held_.activations += sign * tape;
    away_ -= sign * tape;
    most_away_ = std::max(most_away_, away_);
  }

  Breakdown held_;
  Breakdown peak_;
  const std::vector<UnitStore>& stored_;
  const Choices& choices_;
  std::map<std::pair<int64_t, int64_t>, int64_t> tapes_;  // By unit and micro-batch.
  int64_t away_ = 0;
  int64_t most_away_ = 0;
};

}  // namespace drover
