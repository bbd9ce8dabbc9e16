#include "plan/schedule.h"

#include <algorithm>

namespace drover {
namespace {

// `action_for` is asked about each unit but the head.
template <typename ActionFor>
void add_forward(const ModelShare& share, int64_t batch, Action loss, const ActionFor& action_for, Schedule& schedule) {
  const int64_t head = share.table.units() - 1;
  if (share.units.first > 0) schedule.push_back({Action::receive, share.units.first, batch});
  for (int64_t unit = share.units.first; unit < share.units.end(); ++unit) {
    schedule.push_back({unit == head ? loss : action_for(unit), unit, batch});
  }
  if (!share.units.contains(head)) schedule.push_back({Action::send, share.units.end() - 1, batch});
}

void add_backward(const ModelShare& share, int64_t batch, const Range& recomputed, Schedule& schedule) {
  const int64_t head = share.table.units() - 1;
  const int64_t first_trained = share.table.first_trainable_unit();
  const int64_t top = std::min(share.units.end(), head) - 1;
  if (first_trained >= share.units.end()) return;
  if (!share.units.contains(head)) schedule.push_back({Action::receive_gradient, top, batch});
  for (int64_t unit = top; unit >= std::max(first_trained, share.units.first); --unit) {
    if (recomputed.contains(unit)) schedule.push_back({Action::recompute, unit, batch});
    schedule.push_back({Action::backward, unit, batch});
  }
  if (first_trained < share.units.first) schedule.push_back({Action::send_gradient, share.units.first, batch});
}

}  // namespace

Range recomputable_blocks(const ParameterTable& table, const Range& units) {
  const int64_t first = std::max({table.first_trainable_unit(), units.first, int64_t{1}});
  return {first, std::max<int64_t>(0, std::min(units.end(), table.units() - 1) - first)};
}

Schedule training_schedule(const ModelShare& share, int64_t micro_batches, int64_t recomputed_blocks) {
  const int64_t first_trained = share.table.first_trainable_unit();
  const Range recomputed{recomputable_blocks(share.table, share.units).first, recomputed_blocks};
  const auto action_for = [&](int64_t unit) {
    if (unit < first_trained) return Action::forward;
    return recomputed.contains(unit) ? Action::forward_saving_input : Action::forward_saving;
  };
  const int64_t lead = share.mesh.size.pipeline - 1 - share.at.pipeline;  // Of forward over backward passes.
  Schedule schedule;
  for (int64_t turn = 0; turn < micro_batches + lead; ++turn) {
    if (turn < micro_batches) add_forward(share, turn, Action::loss_with_gradient, action_for, schedule);
    if (turn >= lead) add_backward(share, turn - lead, recomputed, schedule);
  }
  return schedule;
}

Schedule evaluation_schedule(const ModelShare& share, int64_t micro_batches) {
  Schedule schedule;
  for (int64_t batch = 0; batch < micro_batches; ++batch) {
    add_forward(share, batch, Action::loss, [](int64_t) { return Action::forward; }, schedule);
  }
  return schedule;
}

}  // namespace drover
