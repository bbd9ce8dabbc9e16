#include "comm/session.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <list>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/stop_signals.h"
#include "base/words.h"
#include "comm/host_transfer.h"

namespace drover::comm {
namespace {

using namespace std::chrono_literals;

constexpr double seconds_between_beats = 0.05;

// Travels apart from tensors.
struct Notice {
  bool is_outcome = false;  // Otherwise a heartbeat.
  int outcome = 0;
  RankStatus status;
};

class HostSession final : public Session {
 public:
  HostSession(std::unique_ptr<HostTransport> transport, RankStatus& status, double timeout, bool is_supervised)
      : transport_(std::move(transport)),
        status_(status),
        timeout_(std::max(timeout, 10 * seconds_between_beats)),
        is_supervised_(is_supervised),
        rank_(transport_->rank()),
        size_(transport_->size()),
        outcomes_(size_),
        thread_([this](const std::stop_token& stop) { in_transit([&] { serve(stop); }); }) {}

  int64_t rank() const override { return rank_; }
  int64_t size() const override { return size_; }
  std::vector<int64_t> ranks_on_this_host() const override { return transport_->ranks_on_this_host(); }

  std::shared_ptr<Transfer> start(std::vector<P2pOp> sends, std::vector<P2pOp> receives,
                                  std::shared_ptr<Transfer> after) override {
    const auto exchange = std::make_shared<HostTransfer>(
        *transport_, std::move(sends), std::move(receives), std::static_pointer_cast<HostTransfer>(std::move(after)),
        [this](HostTransfer& awaited) { in_transit([&] { wait_for(awaited); }); });
    const std::scoped_lock lock(mutex_);
    active_.push_back(exchange);
    in_transit([&] { exchange->advance(); });
    if (is_idle_) has_work_.notify_one();
    return exchange;
  }

  std::vector<int> share_outcome(int outcome) override {
    return in_transit([&] { return tell_and_hear(outcome); });
  }

  void announce_status() override {
    const std::scoped_lock lock(mutex_);
    in_transit([&] { send_heartbeat(); });
  }

  void watch_gpu(GpuWatch watch) override {
    const std::scoped_lock lock(mutex_);
    gpu_watch_ = std::move(watch);
  }

  void finalize() override {
    thread_ = {};
    transport_->finalize();
  }

 private:
  std::vector<int> tell_and_hear(int outcome) {
    std::unique_lock lock(mutex_);
    const size_t round = outcomes_[rank_].size();
    outcomes_[rank_].push_back(outcome);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) send({true, outcome, status_}, peer);
    }
    const auto is_missing = [&](const std::vector<int>& said) { return said.size() <= round; };
    const auto is_unsent = [](const auto& entry) { return entry.second.is_outcome; };
    while (std::ranges::any_of(outcomes_, is_missing) || std::ranges::any_of(outgoing_, is_unsent)) {
      if (!advance_all()) std::this_thread::sleep_for(200us);
      keep_in_touch();
    }
    std::vector<int> all;
    all.reserve(size_);
    for (const std::vector<int>& said : outcomes_) all.push_back(said[round]);
    return all;
  }

  // Without the transport, no rank can be told.
  template <class Work>
  std::invoke_result_t<Work> in_transit(const Work& work) {
    try {
      return work();
    } catch (const RunError& error) {
      if (status_.exit_code >= 0) ::_exit(status_.exit_code);
      end_alone(error.what());
    }
  }

  [[noreturn]] void end_alone(const std::string& message) {
    log_error(message);
    status_.exit_code = 1;
    if (gpu_watch_) gpu_watch_->abort();
    ::_exit(1);
  }

  // Returns whether to give up.
  bool check_gpus() {
    constexpr double patience = 5;
    if (!gpu_watch_ || !outcomes_[rank_].empty()) return false;
    if (const std::string failure = gpu_watch_->failure(); !failure.empty())
      end_alone(fmt::format("rank {}, {}: {}", rank_, status_.where(), failure));
    const auto has_failed = [](const std::vector<int>& said) {
      return !said.empty() && said.front() > 0 && said.front() < 128;
    };
    if (!since_failure_ && std::ranges::any_of(outcomes_, has_failed)) since_failure_.emplace();
    return since_failure_ && since_failure_->seconds() > patience;
  }

  bool advance_all() {
    bool advanced = false;
    for (const auto& exchange : active_) advanced = (!exchange->is_done() && exchange->advance()) || advanced;
    return advanced;
  }

  // Exchanges leave `active_` here, so that tensors are freed where the plan counts on it.
  void wait_for(HostTransfer& awaited) {
    constexpr double spinning_seconds = 0.002;
    constexpr double seconds_for_last_messages = 0.3;
    const std::scoped_lock lock(mutex_);
    const auto has_ended = [&](int peer) { return !outcomes_[peer].empty(); };
    Stopwatch stalled;
    std::optional<Stopwatch> deserted;
    while (!awaited.is_done()) {
      if (advance_all()) {
        stalled = {};
        deserted.reset();
      } else if (stalled.seconds() < spinning_seconds) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(stalled.seconds() < 0.1 ? 50us : 1000us);
        if (!deserted && std::ranges::any_of(awaited.awaited_ranks(), has_ended)) deserted.emplace();
        if (deserted && deserted->seconds() > seconds_for_last_messages) throw AnotherRankEnded();
      }
      if (since_contact_.seconds() > 0.01) keep_in_touch();
    }
    for (HostTransfer* done = &awaited; done != nullptr; done = done->predecessor()) {
      std::erase_if(active_, [&](const auto& exchange) { return exchange.get() == done; });
    }
  }

  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      // In short bursts, so that the main thread is not kept from the lock.
      for (const Stopwatch burst; advance_all() && burst.seconds() < 0.005;) {
      }
      keep_in_touch();
      if (check_gpus()) {
        const std::function<void()> give_up = gpu_watch_->give_up;
        lock.unlock();
        return give_up();
      }
      is_idle_ = std::ranges::all_of(active_, &HostTransfer::is_done);
      has_work_.wait_for(lock, is_idle_ ? 30ms : 1ms);
    }
  }

  void send(const Notice& notice, int peer) {
    auto& [request, kept] = outgoing_.emplace_back(nullptr, notice);
    request = transport_->send_notice(&kept, sizeof kept, peer);
  }

  void read_notices() {
    for (Notice notice; const std::optional<int> sender = transport_->take_notice(&notice, sizeof notice);) {
      if (notice.is_outcome) outcomes_[*sender].push_back(notice.outcome);
      if (*sender != watched()) continue;
      watched_status_ = notice.status;
      silence_ = 0;
    }
  }

  // Ranks watch each other in a ring, so one of them speaks for a rank that is lost.
  int watched() const { return (rank_ + 1) % size_; }

  void send_heartbeat() {
    send({.status = status_}, (rank_ + size_ - 1) % size_);
    since_beat_ = {};
  }

  void keep_in_touch() {
    // Time in which this rank was itself stopped, as when a whole job is suspended, says nothing of the other.
    silence_ += std::min(std::exchange(since_contact_, {}).seconds(), 2 * seconds_between_beats);
    read_notices();
    while (!outgoing_.empty() && transport_->is_complete(outgoing_.front().first)) outgoing_.pop_front();
    if (outgoing_.empty() && since_beat_.seconds() >= seconds_between_beats && outcomes_[rank_].size() < 2)
      send_heartbeat();
    if (outcomes_[watched()].size() < 2) check_watched();
  }

  void check_watched() {
    // Another launcher sends SIGTERM to the rest when a rank dies, and kills them soon after.
    if (!is_supervised_ && !has_told_of_loss_ && outcomes_[watched()].empty() && pending_stop_signal() == SIGTERM &&
        silence_ > 5 * seconds_between_beats) {
      has_told_of_loss_ = true;
      log_error(fmt::format("Rank {} seems to have died {}; the launcher names its signal. {}", watched(),
                            watched_status_.where(), watched_status_.memory_hint()));
    }
    if (silence_ < timeout_) return;
    const std::string message = fmt::format(
        "Rank {} has shown no sign of life for {} (`ddp_timeout`). It was last heard {}. Check its host "
        "and the network, and resume from the last checkpoint.",
        watched(), format_duration(silence_), watched_status_.where());
    send({true, 1, status_}, (rank_ + size_ - 1) % size_);  // Or this rank would be reported as lost too.
    end_alone(message);
  }

  std::unique_ptr<HostTransport> transport_;
  RankStatus& status_;
  double timeout_;
  bool is_supervised_;
  int rank_;
  int size_;

  std::mutex mutex_;  // Over all below, and every call to the transport.
  std::condition_variable has_work_;
  bool is_idle_ = false;
  std::list<std::shared_ptr<HostTransfer>> active_;
  std::list<std::pair<HostTransport::Request, Notice>> outgoing_;
  std::vector<std::vector<int>> outcomes_;  // Of each rank, round by round.
  RankStatus watched_status_;
  double silence_ = 0;
  bool has_told_of_loss_ = false;
  Stopwatch since_contact_;
  Stopwatch since_beat_;
  std::optional<GpuWatch> gpu_watch_;
  std::optional<Stopwatch> since_failure_;
  std::jthread thread_;
};

}  // namespace

Session* start_session(std::unique_ptr<HostTransport> transport, RankStatus& status, double timeout,
                       bool is_supervised) {
  return new HostSession(std::move(transport), status, timeout, is_supervised);
}

}  // namespace drover::comm
