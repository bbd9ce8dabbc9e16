#include "engine/engine.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <fmt/format.h>

#include <array>
#include <map>

#include "base/trace.h"
#include "engine/offloaded_tensors.h"
#include "engine/run_unit.h"

namespace drover::engine {
namespace {

// A micro-batch between its first instruction and its last.
struct InFlight {
  model::ForwardContext context;
  std::map<int64_t, model::SavedTensors> saved;  // By unit.
  std::map<int64_t, OffloadedTensors> offloaded;
  comm::Pending arriving;  // From another pipeline stage.
};

// Passes the named tensors, or their gradients, between pipeline stages. A send is waited for only by the next one that
// way.
//
// A send and the receive from the same neighbour that follows it start as one group. The neighbour comes to the two in
// the opposite order, so on a GPU, which works through a communicator's calls in order, each would wait for the other.
class StageLinks {
 public:
  explicit StageLinks(const model::Decoder& decoder) : decoder_(decoder), pipeline_(decoder.ranks().pipeline) {}

  // `receiver` is the micro-batch of that receive, or null.
  void send(Action action, InFlight& batch, InFlight* receiver) {
    std::vector<comm::P2pOp> sends = p2p_ops(action, batch);
    comm::Pending& sending = sending_[action == Action::send ? 1 : 0];
    sending.wait();
    if (receiver == nullptr) {
      sending = pipeline_.send_receive(std::move(sends), {});
    } else {
      receiving_ = pipeline_.send_receive(std::move(sends), p2p_ops(receive_answering(action), *receiver));
    }
  }

  void receive(Action action, InFlight& batch) {
    if (!receiving_) receiving_ = pipeline_.send_receive({}, p2p_ops(action, batch));
    batch.arriving = *std::exchange(receiving_, std::nullopt);
  }

  void finish() { std::ranges::for_each(sending_, &comm::Pending::wait); }

 private:
  // A send gives its tensors up, and a receive allocates them.
  std::vector<comm::P2pOp> p2p_ops(Action action, InFlight& batch) const {
    const bool with_next = action == Action::send || action == Action::receive_gradient;
    const bool receives = action == Action::receive || action == Action::receive_gradient;
    const int64_t peer = (pipeline_.rank() + pipeline_.size() + (with_next ? 1 : -1)) % pipeline_.size();
    const bool of_gradients = with_next == receives;
    auto& tensors = of_gradients ? batch.context.named->gradients : batch.context.named->values;
    std::vector<comm::P2pOp> all;
    for (const model::NamedTensorSpec& tensor : decoder_.named_tensors()) {
      if (of_gradients && !tensor.has_gradient) continue;
      if (receives) tensors[tensor.name] = decoder_.empty(batch.context, tensor);
      all.push_back({peer, tensors.at(tensor.name)});
      if (!receives) tensors.erase(tensor.name);
    }
    return all;
  }

  const model::Decoder& decoder_;
  const comm::Group& pipeline_;
  std::array<comm::Pending, 2> sending_;
  std::optional<comm::Pending> receiving_;
};

// Has the batches' images decoded ahead, for as long as it lives.
class ExpectedImages {
 public:
  ExpectedImages(const model::ImageInputsMaker* maker, std::span<const data::MicroBatch> batches)
      : loader_(maker != nullptr ? maker->loader() : nullptr) {
    if (loader_ == nullptr) return;
    std::vector<data::Image> images;
    for (const data::MicroBatch& batch : batches) images.insert(images.end(), batch.images.begin(), batch.images.end());
    loader_->expect_now(maker->to_decode(std::move(images)));
  }
  ExpectedImages(const ExpectedImages&) = delete;
  ExpectedImages& operator=(const ExpectedImages&) = delete;
  ~ExpectedImages() {
    if (loader_ != nullptr) loader_->expect_now({});
  }

 private:
  data::ImageLoader* loader_;
};

std::string describe(const Instruction& next, const params::ParameterTable& table) {
  const std::string unit = next.unit < table.embedding_unit()    ? "the vision tower"
                           : next.unit == table.embedding_unit() ? "the embedding"
                           : next.unit == table.head_unit()
                               ? "the head"
                               : fmt::format("block {}", next.unit - table.block_units().first);
  if (next.payload != Payload::none) {
    return fmt::format("moving the {} of {}",
                       std::array{"", "weights", "gradients", "activations"}[static_cast<size_t>(next.payload)], unit);
  }
  if (!computes(next.action)) return "passing activations between pipeline stages";
  return fmt::format("running the {} pass of {}", next.action == Action::backward ? "backward" : "forward", unit);
}

const char* phase_of(const Instruction& next, const params::ParameterTable& table) {
  if (next.payload != Payload::none || !computes(next.action)) return "transfers";
  if (next.unit == table.head_unit()) return "head and loss";
  if (next.unit < table.embedding_unit()) return "vision tower";
  return next.action == Action::backward ? "backward" : next.action == Action::recompute ? "recompute" : "forward";
}

}  // namespace

void Engine::run(const Schedule& schedule, std::span<const data::MicroBatch> batches,
                 const std::optional<model::DropoutSeed>& dropout, LossFunction& loss_function,
                 model::DecodeCache* cache) const {
  // Nothing here uses autograd, whose bookkeeping would double the cost of each view.
  const at::AutoDispatchBelowADInplaceOrView without_autograd;
  std::vector<int64_t> uses_left(batches.size());
  for (const Instruction& next : schedule) uses_left[next.micro_batch] += next.payload == Payload::none ? 1 : 0;

  const int64_t head = decoder_.table().head_unit();
  const ExpectedImages expected(decoder_.images(), batches);
  std::map<int64_t, InFlight> in_flight;
  const auto flight_of = [&](int64_t index) -> InFlight& {
    if (!in_flight.contains(index))
      in_flight.emplace(index, InFlight{decoder_.make_context(batches[index], dropout, cache)});
    return in_flight.at(index);
  };
  StageLinks links(decoder_);
  for (const Instruction& next : schedule) {
    if (job_.world().size() > 1) job_.now_doing(describe(next, decoder_.table()));
    const TraceSpan span(SpanKind::phase, phase_of(next, decoder_.table()), next.unit);
    const auto& [action, unit, index, payload] = next;
    if (payload == Payload::weights || payload == Payload::gradients) {
      const auto move = static_cast<params::Move>(static_cast<int>(action) - static_cast<int>(Action::fetch));
      payload == Payload::weights ? store_.move_weights(move, unit) : store_.move_gradients(move, unit);
      continue;
    }
    InFlight& batch = flight_of(index);

    OffloadedTensors& offloaded = batch.offloaded[unit];
    if (payload == Payload::activations) {
      if (action == Action::put) offloaded.put(batch.saved[unit], *tier_);
      if (action == Action::release) offloaded.release();
      if (action == Action::fetch) offloaded.fetch();
      continue;
    }
    if (computes(action)) batch.arriving.wait();
    if (action == Action::send || action == Action::send_gradient) {
      const Instruction* receive = receive_after(next, schedule);
      links.send(action, batch, receive != nullptr ? &flight_of(receive->micro_batch) : nullptr);
    } else if (!computes(action)) {
      links.receive(action, batch);
    } else if (unit < head) {
      offloaded.restore(batch.saved[unit]);
      run_unit(action, decoder_.unit(unit), batch.context, batch.saved[unit]);
    } else {
      model::NamedTensors& named = *batch.context.named;
      const at::Tensor x = batch.context.all_gathered_rows(std::exchange(named.values.at(model::hidden_states), {}));
      named.gradients[model::hidden_states] = batch.context.own_rows(
          loss_function.add_loss(batch.context, batches[index], x, action == Action::loss_with_gradient));
    }
    if (--uses_left[index] == 0) in_flight.erase(index);
  }
  links.finish();
}

void Engine::move_head_weights(params::Move move) const {
  if (decoder_.table().has_tied_head()) store_.move_weights(move, decoder_.table().embedding_unit());
  store_.move_weights(move, decoder_.table().head_unit());
}

void Engine::move_all_weights(params::Move move) const {
  for (int64_t unit = 0; unit < decoder_.table().units(); ++unit) store_.move_weights(move, unit);
}

}  // namespace drover::engine
