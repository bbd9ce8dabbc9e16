#include "engine/run_unit.h"

namespace drover::engine {
namespace {

// Leaves the unit's choices in `saved`, and its hidden states on top of them.
void forward_for_recompute(const model::Unit& unit, const model::ForwardContext& context, model::SavedTensors& saved) {
  const auto& values = context.named->values;
  for (const std::string& name : unit.shared_inputs()) saved.shared_inputs[name] = values.at(name);
  at::Tensor input = values.contains(model::hidden_states) ? values.at(model::hidden_states) : at::Tensor();
  model::SavedTensors discarded;
  discarded.record_choices_in(saved);
  unit.forward(context, discarded);
  saved.push(std::move(input));
}

void recompute(const model::Unit& unit, model::ForwardContext context, model::SavedTensors& saved) {
  context.is_recompute = true;
  context.named = std::make_shared<model::NamedTensors>(std::exchange(saved.shared_inputs, {}));
  context.named->values[model::hidden_states] = saved.pop();
  saved.replay_choices();
  unit.forward(context, saved);
}

}  // namespace

void run_unit(Action action, const model::Unit& unit, const model::ForwardContext& context,
              model::SavedTensors& saved) {
  model::SavedTensors discarded;
  switch (action) {
    case Action::forward:
      return unit.forward(context, discarded);
    case Action::forward_saving:
      return unit.forward(context, saved);
    case Action::forward_saving_input:
      return forward_for_recompute(unit, context, saved);
    case Action::recompute:
      return recompute(unit, context, saved);
    case Action::backward:
      return unit.backward(context, saved);
    default:
      TORCH_CHECK(false, "run_unit: a unit before the head was given the action ", static_cast<int>(action));
  }
}

}  // namespace drover::engine
