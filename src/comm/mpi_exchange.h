// One exchange over MPI's point-to-point calls. Whichever thread holds the session's lock may advance it.
#pragma once

#include <deque>
#include <functional>

#include "comm/mpi_library.h"
#include "comm/transport.h"

namespace drover {

class MpiExchange final : public Exchange {
 public:
  MpiExchange(std::vector<Parcel> sends, std::vector<Parcel> receives, std::shared_ptr<MpiExchange> after,
              std::function<void(MpiExchange&)> wait);

  void wait() override { wait_(*this); }

  // Does what can be done without waiting. Returns whether there was anything.
  bool advance();
  bool is_done() const { return is_started_ && requests_.empty() && additions_.empty(); }
  MpiExchange* predecessor() const { return after_.get(); }
  std::vector<int> awaited_ranks() const;

 private:
  struct Message {
    int peer;
    int tag;
    char* data;
    int bytes;
  };

  static std::vector<Message> messages_of(const Parcel& parcel);
  void begin();
  bool advance_addition();

  std::vector<Parcel> sends_;
  std::vector<Parcel> receives_;
  std::shared_ptr<MpiExchange> after_;
  std::function<void(MpiExchange&)> wait_;
  bool is_started_ = false;
  std::deque<std::pair<MPI_Request, int>> requests_;  // With the peer.
  // What is added comes a message at a time, which bounds the memory and fixes the order.
  std::deque<Message> additions_;
  MPI_Request addition_ = nullptr;
  std::vector<float> addend_;
};

}  // namespace drover
