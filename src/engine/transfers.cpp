#include "engine/transfers.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace drover::engine {
namespace {

// Which payload, of which unit, and for activations of which micro-batch.
using Load = std::tuple<Payload, int64_t, int64_t>;

// The positions in the schedule that use each load, in order.
std::map<Load, std::vector<int64_t>> find_uses(const Schedule& schedule, const params::ParameterTable& table) {
  const int64_t embedding = table.embedding_unit();
  std::vector<bool> is_trained(table.units());
  bool embedding_multiplies = false;  // A plain lookup needs no weights for its backward pass.
  for (const params::Parameter& parameter : table.parameters()) {
    if (parameter.unit == embedding && (parameter.is_lora() || parameter.is_block_linear()))
      embedding_multiplies = true;
    if (parameter.trainable && parameter.placement.is_held) is_trained[parameter.unit] = true;
  }
  std::map<Load, std::vector<int64_t>> uses;
  for (int64_t position = 0; position < std::ssize(schedule); ++position) {
    const Instruction& next = schedule[position];
    if (!computes(next.action)) continue;
    const bool is_head = next.unit == table.units() - 1;
    if (table.takes_hidden_states(next.unit) && next.action != Action::forward) {
      uses[{Payload::activations, next.unit, next.micro_batch}].push_back(position);
    }
    const bool adds_gradients = next.action == Action::backward || next.action == Action::loss_with_gradient;
    const bool is_lookup_backward = next.unit == embedding && next.action == Action::backward;
    for (const int64_t unit :
         is_head&& table.has_tied_head() ? std::vector{embedding, next.unit} : std::vector{next.unit}) {
      if (!is_lookup_backward || embedding_multiplies) uses[{Payload::weights, unit, 0}].push_back(position);
      if (adds_gradients && is_trained[unit]) uses[{Payload::gradients, unit, 0}].push_back(position);
    }
  }
  return uses;
}

bool is_away(Payload payload, const comm::Mesh& mesh, const Offloading& offloading) {
  if (payload == Payload::activations) return offloading.activations;
  return offloading.parameters || (payload == Payload::weights ? mesh.shards_weights() : mesh.shards_gradients());
}

}  // namespace

Schedule with_transfers(const Schedule& schedule, const params::LocalShard& shard, const Offloading& offloading) {
  if (shard.mesh.ranks() == 1 && !offloading.parameters && !offloading.activations) return schedule;
  const int64_t end = std::ssize(schedule);
  std::vector<Schedule> before(end + 1);
  for (const auto& [load, positions] : find_uses(schedule, shard.table)) {
    const auto& [payload, unit, micro_batch] = load;
    const auto add = [&](Action action, int64_t position) {
      before[std::clamp<int64_t>(position, 0, end)].push_back({action, unit, micro_batch, payload});
    };
    const bool of_gradients = payload == Payload::gradients;
    const bool away = is_away(payload, shard.mesh, offloading);
    if (of_gradients && (away || shard.mesh.ranks() > 1)) {
      add(Action::reduce, positions.back() + 1);
      // The last stage sums a tied embedding with the first, which cannot get there until this schedule has ended.
      add(Action::release, away && unit != shard.table.embedding_unit() ? positions.back() + 2 : end);
    }
    if (!away) continue;

    // Uses this close would have the next fetch start before the room is free.
    const auto stays = [&](size_t use) { return positions[use + 1] - positions[use] <= 2; };
    const bool made_by_use = payload == Payload::activations;                    // And used up by its last.
    const int64_t lead = of_gradients && shard.mesh.shards_gradients() ? 0 : 1;  // Those start as zeros.
    for (size_t use = 0; use < positions.size(); ++use) {
      if (use == 0 ? !made_by_use : !stays(use - 1)) add(Action::fetch, positions[use] - lead);
      if (use + 1 == positions.size() ? payload != Payload::weights : stays(use)) continue;
      if (payload != Payload::weights) add(Action::put, positions[use] + 1);
      add(Action::release, positions[use] + (payload == Payload::weights ? 1 : 2));
    }
  }

  Schedule result;
  for (int64_t position = 0; position <= end; ++position) {
    std::ranges::stable_partition(before[position], [](const Instruction& it) { return it.action != Action::fetch; });
    result.insert(result.end(), before[position].begin(), before[position].end());
    if (position < end) result.push_back(schedule[position]);
  }
  return result;
}

}  // namespace drover::engine
