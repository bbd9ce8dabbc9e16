#include "plan/schedule.h"

#include <algorithm>

namespace drover {

Schedule training_schedule(const ParameterTable& table, int64_t micro_batches, int64_t recomputed_blocks) {
  const int64_t head = table.units() - 1;
  const int64_t first_trained = table.first_trainable_unit();
  const int64_t first_block = std::max<int64_t>(first_trained, 1);
  const auto is_recomputed = [&](int64_t unit) {
    return unit >= first_block && unit < first_block + recomputed_blocks;
  };

  Schedule schedule;
  for (int64_t batch = 0; batch < micro_batches; ++batch) {
    for (int64_t unit = 0; unit < head; ++unit) {
      const Action saving = is_recomputed(unit) ? Action::forward_saving_input : Action::forward_saving;
      schedule.push_back({unit < first_trained ? Action::forward : saving, unit, batch});
    }
    schedule.push_back({Action::loss_with_gradient, head, batch});
    for (int64_t unit = head - 1; unit >= first_trained; --unit) {
      if (is_recomputed(unit)) schedule.push_back({Action::recompute, unit, batch});
      schedule.push_back({Action::backward, unit, batch});
    }
  }
  return schedule;
}

Schedule evaluation_schedule(const ParameterTable& table, int64_t micro_batches) {
  const int64_t head = table.units() - 1;
  Schedule schedule;
  for (int64_t batch = 0; batch < micro_batches; ++batch) {
    for (int64_t unit = 0; unit <= head; ++unit) {
      schedule.push_back({unit == head ? Action::loss : Action::forward, unit, batch});
    }
  }
  return schedule;
}

}  // namespace drover
