// The transport under torchrun. Each message is a key of LibTorch's TCPStore, which its receiver deletes.
#include <fmt/format.h>

#include <map>
#include <thread>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <utility>

#include "base/error.h"
#include "comm/host_transport.h"

namespace drover::comm {
namespace {

using Bytes = std::vector<uint8_t>;

Bytes copy_of(const void* data, size_t bytes) {
  return {static_cast<const uint8_t*>(data), static_cast<const uint8_t*>(data) + bytes};
}

class StoreTransport final : public HostTransport {
 public:
  explicit StoreTransport(const LaunchEnvironment& launch)
      : rank_(static_cast<int>(launch.rank)),
        size_(static_cast<int>(launch.ranks.value())),
        address_(launch.store.value()) {
    guarded([&] {
      // The job's own watch ends a start that takes too long.
      store_ = c10::make_intrusive<c10d::TCPStore>(address_.host,
                                                   c10d::TCPStoreOptions{.port = address_.port,
                                                                         .isServer = rank_ == 0 && !address_.is_served,
                                                                         .waitWorkers = false,
                                                                         .timeout = std::chrono::hours(24)});
      const Bytes host = copy_of(launch.host.data(), launch.host.size());
      attempt_ = agree_on_attempt();
      store_->set(key("host", rank_), host);
      if (rank_ == 0) welcome_the_others();
      for (int rank = 0; rank < size_; ++rank) {
        if (store_->get(key("host", rank)) == host) neighbours_.push_back(rank);
      }
    });
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::vector<int64_t> ranks_on_this_host() const override { return neighbours_; }
  size_t largest_message() const override { return size_t{1} << 22; }

  Request send(const void* data, int bytes, int peer, int tag) override {
    guarded([&] { store_->set(next_key(rank_, peer, tag), copy_of(data, bytes)); });
    return nullptr;
  }

  Request receive(void* data, int bytes, int peer, int tag) override {
    return new Awaited{next_key(peer, rank_, tag), data, bytes};
  }

  bool is_complete(Request& request) override {
    if (request == nullptr) return true;
    auto* const awaited = static_cast<Awaited*>(request);
    const std::optional<Bytes> message = take(awaited->key);
    if (!message) return false;
    TORCH_CHECK(std::ssize(*message) == awaited->bytes, "the message ", awaited->key, " has ", message->size(),
                " bytes");
    std::ranges::copy(*message, static_cast<uint8_t*>(awaited->data));
    delete awaited;
    request = nullptr;
    return true;
  }

  // A notice ends with its sender. They are numbered for each receiver.
  Request send_notice(const void* data, int bytes, int peer) override {
    Bytes message = copy_of(data, bytes);
    std::ranges::copy(copy_of(&rank_, sizeof rank_), std::back_inserter(message));
    guarded([&] { store_->set(key("notice", peer, store_->add(key("notices", peer), 1)), message); });
    return nullptr;
  }

  std::optional<int> take_notice(void* data, int bytes) override {
    const std::optional<Bytes> message = take(key("notice", rank_, notices_taken_ + 1));
    if (!message) return std::nullopt;
    ++notices_taken_;
    int sender = 0;
    std::memcpy(data, message->data(), bytes);
    std::memcpy(&sender, message->data() + bytes, sizeof sender);
    return sender;
  }

 private:
  struct Awaited {
    std::string key;
    void* data;
    int bytes;
  };

  void guarded(const std::function<void()>& work) const {
    try {
      work();
    } catch (const c10::DistError& error) {
      throw RunError(fmt::format(
          "The job's store at {}:{} is out of reach ({}). Check MASTER_ADDR and MASTER_PORT, and the network.",
          address_.host, address_.port, error.what_without_backtrace()));
    }
  }

  // A job that is started again finds the keys of its earlier attempts, and torchrun's count of restarts differs
  // between hosts. So each process draws a number that is new to the store. Rank 0's names the attempt, and is left for
  // each other rank under that rank's own.
  std::string agree_on_attempt() {
    std::string ticket = std::to_string(store_->add("drover/tickets", 1));
    if (rank_ == 0) return ticket;
    store_->set(ticket_key(rank_), copy_of(ticket.data(), ticket.size()));
    return store_->get_to_str(welcome_key(ticket));
  }

  // A ticket may be that of a process which has ended, so each is read again until its rank has answered.
  void welcome_the_others() {
    for (int rank = 1; rank < size_; ++rank) {
      for (std::string welcomed; !store_->check({key("host", rank)});) {
        const std::string ticket = store_->get_to_str(ticket_key(rank));
        if (ticket != std::exchange(welcomed, ticket))
          store_->set(welcome_key(ticket), copy_of(attempt_.data(), attempt_.size()));
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
  }

  static std::string ticket_key(int rank) { return fmt::format("drover/ticket/{}", rank); }
  static std::string welcome_key(const std::string& ticket) { return "drover/welcome/" + ticket; }

  std::string key(std::string_view kind, int64_t first, int64_t second = 0) const {
    return fmt::format("drover/{}/{}/{}/{}", attempt_, kind, first, second);
  }

  std::string next_key(int from, int to, int tag) {
    return key(fmt::format("{}>{}", from, to), tag, sent_[{from, to, tag}]++);
  }

  std::optional<Bytes> take(const std::string& name) {
    std::optional<Bytes> message;
    guarded([&] {
      if (!store_->check({name})) return;
      message = store_->get(name);
      store_->deleteKey(name);
    });
    return message;
  }

  int rank_;
  int size_;
  StoreAddress address_;
  std::string attempt_;
  c10::intrusive_ptr<c10d::TCPStore> store_;
  std::vector<int64_t> neighbours_;
  std::map<std::array<int, 3>, int64_t> sent_;  // By sender, receiver and tag.
  int64_t notices_taken_ = 0;
};

}  // namespace

std::unique_ptr<HostTransport> join_through_store(const LaunchEnvironment& launch) {
  return std::make_unique<StoreTransport>(launch);
}

}  // namespace drover::comm
