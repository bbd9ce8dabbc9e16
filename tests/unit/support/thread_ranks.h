// Ranks as threads of the test's process.
#pragma once

#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "comm/ranks.h"

namespace drover::testing {

class Mailboxes {
 public:
  using Address = std::tuple<int64_t, int64_t, int>;  // Sender, receiver and tag.

  void post(const Address& address, const at::Tensor& tensor) {
    const auto* bytes = static_cast<const char*>(tensor.const_data_ptr());
    const std::lock_guard lock(mutex_);
    messages_[address].emplace_back(bytes, bytes + tensor.nbytes());
    arrived_.notify_all();
  }

  std::vector<char> take(const Address& address) {
    std::unique_lock lock(mutex_);
    std::deque<std::vector<char>>& queue = messages_[address];
    if (!arrived_.wait_for(lock, std::chrono::seconds(60), [&] { return !queue.empty(); }))
      throw comm::AnotherRankEnded();
    std::vector<char> message = std::move(queue.front());
    queue.pop_front();
    return message;
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::map<Address, std::deque<std::vector<char>>> messages_;
};

// Sends are buffered, so a transfer can be finished before `start` returns.
class ThreadTransport final : public comm::Transport {
 public:
  ThreadTransport(Mailboxes& mailboxes, int64_t rank) : mailboxes_(mailboxes), rank_(rank) {}

  std::shared_ptr<comm::Transfer> start(std::vector<comm::P2pOp> sends, std::vector<comm::P2pOp> receives,
                                        std::shared_ptr<comm::Transfer> /*after*/) override {
    for (const comm::P2pOp& send : sends) mailboxes_.post({rank_, send.peer, send.tag}, send.tensor);
    for (const comm::P2pOp& receive : receives) {
      const std::vector<char> message = mailboxes_.take({receive.peer, rank_, receive.tag});
      TORCH_CHECK(message.size() == receive.tensor.nbytes(), "the two sides of a transfer differ in size");
      if (receive.adds) {
        const auto* values = reinterpret_cast<const float*>(message.data());
        for (float& sum : std::span(receive.tensor.data_ptr<float>(), receive.tensor.numel())) sum += *values++;
      } else {
        std::memcpy(receive.tensor.data_ptr(), message.data(), message.size());
      }
    }
    return std::make_shared<Done>(std::move(sends));
  }

 private:
  // Like a real transfer, it keeps what it sends until it is waited for.
  struct Done final : comm::Transfer {
    explicit Done(std::vector<comm::P2pOp> given) : sends(std::move(given)) {}
    void wait() override { sends.clear(); }

    std::vector<comm::P2pOp> sends;
  };

  Mailboxes& mailboxes_;
  int64_t rank_;
};

// For a mesh with one axis above 1, which is not `shard`.
inline comm::Ranks ranks_on_one_axis(ThreadTransport& transport, const comm::Mesh& mesh, int64_t rank,
                                     const Range& kv_replicas) {
  const auto group = [&](const Range& range, int channel) {
    std::vector<int64_t> members(range.count);
    std::iota(members.begin(), members.end(), range.first);
    return comm::Group(&transport, members, rank, channel);
  };
  const auto along = [&](int64_t size, int channel) { return size > 1 ? group({0, size}, channel) : comm::Group(); };
  const comm::Axes& size = mesh.size;
  return {.pipeline = along(size.pipeline, 0),
          .context = along(size.context, 0),
          .tensor = along(size.tensor, 0),
          .kv_replicas = size.tensor > 1 ? group(kv_replicas, 1) : comm::Group(),
          .experts = along(mesh.expert, 0),
          .holders = {comm::Holders{.replicas = along(size.replicate * size.context, 2)}, comm::Holders{}},
          .sequence_parallel = mesh.sequence_parallel};
}

}  // namespace drover::testing
