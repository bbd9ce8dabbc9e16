// One exchange as messages on a wire. Whichever thread holds the session's lock may advance it.
#pragma once

#include <deque>
#include <functional>

#include "comm/transport.h"
#include "comm/wire.h"

namespace drover {

class WireExchange final : public Exchange {
 public:
  WireExchange(Wire& wire, std::vector<Parcel> sends, std::vector<Parcel> receives, std::shared_ptr<WireExchange> after,
               std::function<void(WireExchange&)> wait);

  void wait() override { wait_(*this); }

  // Does what can be done without waiting. Returns whether there was anything.
  bool advance();
  bool is_done() const { return is_started_ && requests_.empty() && additions_.empty(); }
  WireExchange* predecessor() const { return after_.get(); }
  std::vector<int> awaited_ranks() const;

 private:
  struct Message {
    int peer;
    int tag;
    char* data;
    int bytes;
  };

  std::vector<Message> messages_of(const Parcel& parcel) const;
  void begin();
  bool advance_addition();

  Wire& wire_;
  std::vector<Parcel> sends_;
  std::vector<Parcel> receives_;
  std::shared_ptr<WireExchange> after_;
  std::function<void(WireExchange&)> wait_;
  bool is_started_ = false;
  std::deque<std::pair<Wire::Request, int>> requests_;  // With the peer.
  // What is added comes a message at a time, which bounds the memory and fixes the order.
  std::deque<Message> additions_;
  Wire::Request addition_ = nullptr;
  std::vector<float> addend_;
};

}  // namespace drover
