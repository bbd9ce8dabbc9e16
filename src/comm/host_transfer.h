// One exchange as messages on a transport. Whichever thread holds the session's lock may advance it.
#pragma once

#include <deque>
#include <functional>

#include "comm/host_transport.h"
#include "comm/transport.h"

namespace drover::comm {

class HostTransfer final : public Transfer {
 public:
  HostTransfer(HostTransport& transport, std::vector<P2pOp> sends, std::vector<P2pOp> receives,
               std::shared_ptr<HostTransfer> after, std::function<void(HostTransfer&)> wait);

  void wait() override { wait_(*this); }

  // Does what can be done without waiting. Returns whether there was anything.
  bool advance();
  bool is_done() const { return is_started_ && requests_.empty() && additions_.empty(); }
  HostTransfer* predecessor() const { return after_.get(); }
  std::vector<int> awaited_ranks() const;

 private:
  struct Message {
    int peer;
    int tag;
    char* data;
    int bytes;
  };

  std::vector<Message> messages_of(const P2pOp& op) const;
  void begin();
  bool advance_addition();

  HostTransport& transport_;
  std::vector<P2pOp> sends_;
  std::vector<P2pOp> receives_;
  std::shared_ptr<HostTransfer> after_;
  std::function<void(HostTransfer&)> wait_;
  bool is_started_ = false;
  std::deque<std::pair<HostTransport::Request, int>> requests_;  // With the peer.
  // What is added comes a message at a time, which bounds the memory and fixes the order.
  std::deque<Message> additions_;
  HostTransport::Request addition_ = nullptr;
  std::vector<float> addend_;
};

}  // namespace drover::comm
