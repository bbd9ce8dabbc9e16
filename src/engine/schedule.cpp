#include "engine/schedule.h"

#include <algorithm>
#include <span>

#include "engine/pipeline_order.h"

namespace drover::engine {
namespace {

// `first_trained` is past the head if there is no backward pass.
Schedule schedule_of(const params::LocalShard& shard, int64_t micro_batches, int64_t first_trained,
                     std::span<const int64_t> recomputed) {
  const int64_t head = shard.table.head_unit();
  const auto is_recomputed = [&](int64_t unit) { return std::ranges::binary_search(recomputed, unit); };
  const auto forward_action = [&](int64_t unit) {
    if (unit == head) return first_trained <= head ? Action::loss_with_gradient : Action::loss;
    if (unit < first_trained) return Action::forward;
    return is_recomputed(unit) ? Action::forward_saving_input : Action::forward_saving;
  };
  const PipelineShape shape{
      shard.mesh.size.pipeline, std::ssize(shard.stages), micro_batches,
      std::ranges::upper_bound(shard.stages, first_trained, {}, &Range::end) - shard.stages.begin()};
  Schedule schedule;
  for (const auto& [kind, is_backward, stage, batch] : pipeline_order(shape, shard.at.pipeline)) {
    const int64_t first = shard.stages[stage].first, last = shard.stages[stage].end() - 1;
    if (kind == PipelineEvent::Kind::receive) {
      schedule.push_back({is_backward ? Action::receive_gradient : Action::receive, is_backward ? last : first, batch});
    } else if (kind == PipelineEvent::Kind::send) {
      schedule.push_back({is_backward ? Action::send_gradient : Action::send, is_backward ? first : last, batch});
    } else if (!is_backward) {
      for (int64_t unit = first; unit <= last; ++unit) schedule.push_back({forward_action(unit), unit, batch});
    } else {
      for (int64_t unit = std::min(last, head - 1); unit >= std::max(first_trained, first); --unit) {
        if (is_recomputed(unit)) schedule.push_back({Action::recompute, unit, batch});
        schedule.push_back({Action::backward, unit, batch});
      }
    }
  }
  return schedule;
}

}  // namespace

const Instruction* receive_after(const Instruction& send, const Schedule& schedule) {
  const std::span<const Instruction> rest(&send + 1, schedule.data() + schedule.size());
  const auto next = std::ranges::find(rest, Payload::none, &Instruction::payload);
  return next != rest.end() && next->action == receive_answering(send.action) ? &*next : nullptr;
}

std::vector<int64_t> recomputable_blocks(const params::ParameterTable& table, std::vector<int64_t> units) {
  std::erase_if(units, [&, first = table.first_trainable_unit()](int64_t unit) {
    return unit < first || !table.takes_hidden_states(unit);
  });
  return units;
}

Schedule training_schedule(const params::LocalShard& shard, int64_t micro_batches, int64_t recomputed_blocks) {
  std::vector<int64_t> recomputed = recomputable_blocks(shard.table, shard.own_units());
  recomputed.resize(std::min(recomputed_blocks, std::ssize(recomputed)));
  return schedule_of(shard, micro_batches, std::min(shard.table.first_trainable_unit(), shard.table.head_unit()),
                     recomputed);
}

Schedule evaluation_schedule(const params::LocalShard& shard, int64_t micro_batches) {
  return schedule_of(shard, micro_batches, shard.table.units(), {});
}

}  // namespace drover::engine
