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
class StageLinks {
 public:
  void carry_out(Action action, const Decoder& decoder, InFlight& batch) {
    const Ranks& ranks = batch.pass.ranks;
    const int64_t own = ranks.pipeline.rank();
    const bool with_next = action == Action::send || action == Action::receive_gradient;
    const int64_t peer = own + (with_next ? 1 : -1);
    const bool receives = action == Action::receive || action == Action::receive_gradient;
    if (receives) batch.stream = decoder.empty_stream(batch.pass);
    std::vector<Parcel> parcels = {{peer, batch.stream}};
    if (const Routing* routing = batch.pass.routing.get())
      parcels.push_back({peer, with_next == receives ? routing->probabilities_grad : routing->tally});
    if (receives) return ranks.stage_link(peer, own).exchange({}, std::move(parcels)).wait();
    batch.stream.reset();
    Pending& sending = sending_[with_next ? 1 : 0];
    sending.wait();
    sending = ranks.stage_link(own, peer).exchange(std::move(parcels), {});
  }

  void finish() { std::ranges::for_each(sending_, &Pending::wait); }

 private:
  std::array<Pending, 2> sending_;
};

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
  StageLinks links;
  for (const Instruction& next : schedule) {
    if (job_.world().size() > 1) job_.now_doing(describe(next, std::ssize(units)));
    const TraceSpan span(SpanKind::phase, phase_of(next, std::ssize(units)), next.unit);
    const auto& [action, unit, index, cargo] = next;
    if (cargo == Cargo::weights || cargo == Cargo::gradients) {
      store_.transfer(next);
      continue;
    }
    if (!in_flight.contains(index)) in_flight.emplace(index, InFlight{decoder_.begin_pass(batches[index], dropout)});
    InFlight& batch = in_flight.at(index);
    batch.pass.cache = cache;
    OffloadedTape& offloaded = batch.offloaded[unit];
    if (cargo == Cargo::activations) {
      if (action == Action::put) offloaded.put(batch.tapes[unit], *tier_);
      if (action == Action::release) offloaded.release();
      if (action == Action::fetch) offloaded.fetch();
      continue;
    }
    if (!computes(action)) {
      links.carry_out(action, decoder_, batch);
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
