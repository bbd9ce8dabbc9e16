#include "engine/engine.h"

#include <map>

namespace drover {
namespace {

// A micro-batch between its first instruction and its last.
struct InFlight {
  Pass pass;
  at::Tensor stream;  // The residual stream on the way up, its gradient on the way down.
  std::vector<Tape> tapes;
};

void run_on_unit(Action action, const Unit& unit, Tape& tape, InFlight& batch) {
  Tape discarded;
  switch (action) {
    case Action::forward_saving_input:
      tape.push(batch.stream);
      [[fallthrough]];
    case Action::forward:
      batch.stream = unit.forward(batch.pass, batch.stream, discarded);
      break;
    case Action::forward_saving:
      batch.stream = unit.forward(batch.pass, batch.stream, tape);
      break;
    case Action::recompute:
      unit.forward(batch.pass, tape.pop(), tape);
      break;
    case Action::backward:
      unit.backward(batch.pass, batch.stream, tape);
      break;
    case Action::loss:
    case Action::loss_with_gradient:
      TORCH_CHECK(false, "run_schedule: a loss instruction names a unit before the head");
  }
}

}  // namespace

void run_schedule(const Schedule& schedule, const Decoder& decoder, std::span<const MicroBatch> batches,
                  const std::optional<DropoutSeed>& dropout, Objective& objective) {
  std::vector<int64_t> instructions_left(batches.size());
  for (const Instruction& instruction : schedule) ++instructions_left[instruction.micro_batch];

  const auto& units = decoder.units();
  std::map<int64_t, InFlight> in_flight;
  for (const auto& [action, unit, index] : schedule) {
    if (!in_flight.contains(index)) {
      in_flight.emplace(index,
                        InFlight{decoder.begin_pass(batches[index], dropout), {}, std::vector<Tape>(units.size())});
    }
    InFlight& batch = in_flight.at(index);
    if (unit < std::ssize(units)) {
      run_on_unit(action, *units[unit], batch.tapes[unit], batch);
    } else {
      batch.stream = objective.add_loss(batch.pass, batches[index], batch.stream, action == Action::loss_with_gradient);
    }
    if (--instructions_left[index] == 0) in_flight.erase(index);
  }
}

}  // namespace drover
