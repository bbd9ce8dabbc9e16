#include "engine/engine.h"

#include <fmt/format.h>

#include <array>
#include <map>

#include "base/trace.h"
#include "engine/offloaded_tape.h"
#include "layers/routing.h"

namespace drover {
namespace {

// A micro-batch between its first instruction and its last.
struct InFlight {
  Pass pass;
  at::Tensor stream;              // The residual stream on the way up, its gradient on the way down.
  std::map<int64_t, Tape> tapes;  // By unit.
  std::map<int64_t, OffloadedTape> offloaded;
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
    default:
      TORCH_CHECK(false, "Engine::run: a unit before the head was given the action ", static_cast<int>(action));
  }
}

// Passes the stream, or its gradient, between pipeline stages. A send is waited for only by the next one that way.
//
// A send and the receive from the same neighbour that follows it start as one group. The neighbour comes to the two in
// the opposite order, so on a GPU, which works through a communicator's calls in order, each would wait for the other.
class StageLinks {
 public:
  explicit StageLinks(const Decoder& decoder) : decoder_(decoder), pipeline_(decoder.ranks().pipeline) {}

  // `receiver` is the micro-batch of that receive, or null.
  void send(Action action, InFlight& batch, InFlight* receiver) {
    std::vector<Parcel> sends = parcels(action, batch);
    batch.stream.reset();
    Pending& sending = sending_[action == Action::send ? 1 : 0];
    sending.wait();
    if (receiver == nullptr) {
      sending = pipeline_.exchange(std::move(sends), {});
    } else {
      receiving_ = pipeline_.exchange(std::move(sends), parcels(answer_to(action), *receiver));
    }
  }

  void receive(Action action, InFlight& batch) {
    if (!receiving_) receiving_ = pipeline_.exchange({}, parcels(action, batch));
    std::exchange(receiving_, std::nullopt)->wait();
  }

  void finish() { std::ranges::for_each(sending_, &Pending::wait); }

  static Action answer_to(Action send) { return send == Action::send ? Action::receive_gradient : Action::receive; }

 private:
  // For a receive, it makes the room.
  std::vector<Parcel> parcels(Action action, InFlight& batch) const {
    const bool with_next = action == Action::send || action == Action::receive_gradient;
    const bool receives = action == Action::receive || action == Action::receive_gradient;
    const int64_t peer = pipeline_.rank() + (with_next ? 1 : -1);
    if (receives) batch.stream = decoder_.empty_stream(batch.pass);
    std::vector<Parcel> all = {{peer, batch.stream}};
    if (const Routing* routing = batch.pass.routing.get())
      all.push_back({peer, with_next == receives ? routing->probabilities_grad : routing->tally});
    return all;
  }

  const Decoder& decoder_;
  const Group& pipeline_;
  std::array<Pending, 2> sending_;
  std::optional<Pending> receiving_;
};

// The receive that is grouped with `send`, which is an element of `schedule`, or null.
const Instruction* receive_after(const Instruction& send, const Schedule& schedule) {
  const std::span<const Instruction> rest(&send + 1, schedule.data() + schedule.size());
  const auto next = std::ranges::find(rest, Cargo::none, &Instruction::cargo);
  return next != rest.end() && next->action == StageLinks::answer_to(send.action) ? &*next : nullptr;
}

std::string describe(const Instruction& next, int64_t head) {
  const std::string unit = next.unit == 0      ? "the embedding"
                           : next.unit == head ? "the head"
                                               : fmt::format("block {}", next.unit - 1);
  if (next.cargo != Cargo::none) {
    return fmt::format("moving the {} of {}",
                       std::array{"", "weights", "gradients", "activations"}[static_cast<size_t>(next.cargo)], unit);
  }
  if (!computes(next.action)) return "passing activations between pipeline stages";
  return fmt::format("running the {} pass of {}", next.action == Action::backward ? "backward" : "forward", unit);
}

const char* phase_of(const Instruction& next, int64_t head) {
  if (next.cargo != Cargo::none || !computes(next.action)) return "transfers";
  if (next.unit == head) return "head and loss";
  return next.action == Action::backward ? "backward" : next.action == Action::recompute ? "recompute" : "forward";
}

}  // namespace

void Engine::run(const Schedule& schedule, std::span<const MicroBatch> batches,
                 const std::optional<DropoutSeed>& dropout, Objective& objective, KeyValueCache* cache) const {
  std::vector<int64_t> uses_left(batches.size());
  for (const Instruction& next : schedule) uses_left[next.micro_batch] += next.cargo == Cargo::none ? 1 : 0;

  const auto& units = decoder_.units();
  std::map<int64_t, InFlight> in_flight;
  const auto flight_of = [&](int64_t index) -> InFlight& {
    if (!in_flight.contains(index)) in_flight.emplace(index, InFlight{decoder_.begin_pass(batches[index], dropout)});
    return in_flight.at(index);
  };
  StageLinks links(decoder_);
  for (const Instruction& next : schedule) {
    if (job_.world().size() > 1) job_.now_doing(describe(next, std::ssize(units)));
    const TraceSpan span(SpanKind::phase, phase_of(next, std::ssize(units)), next.unit);
    const auto& [action, unit, index, cargo] = next;
    if (cargo == Cargo::weights || cargo == Cargo::gradients) {
      store_.transfer(next);
      continue;
    }
    InFlight& batch = flight_of(index);
    batch.pass.cache = cache;
    OffloadedTape& offloaded = batch.offloaded[unit];
    if (cargo == Cargo::activations) {
      if (action == Action::put) offloaded.put(batch.tapes[unit], *tier_);
      if (action == Action::release) offloaded.release();
      if (action == Action::fetch) offloaded.fetch();
      continue;
    }
    if (action == Action::send || action == Action::send_gradient) {
      const Instruction* receive = receive_after(next, schedule);
      links.send(action, batch, receive != nullptr ? &flight_of(receive->micro_batch) : nullptr);
    } else if (!computes(action)) {
      links.receive(action, batch);
    } else if (unit < std::ssize(units)) {
      offloaded.restore(batch.tapes[unit]);
      run_on_unit(action, *units[unit], batch.tapes[unit], batch);
    } else {
      batch.stream = objective.add_loss(batch.pass, batches[index], batch.stream, action == Action::loss_with_gradient);
    }
    if (--uses_left[index] == 0) in_flight.erase(index);
  }
  links.finish();
}

void Engine::move_all_weights(Action action) const {
  for (int64_t unit = 0; unit <= std::ssize(decoder_.units()); ++unit)
    store_.transfer({action, unit, 0, Cargo::weights});
}

}  // namespace drover
