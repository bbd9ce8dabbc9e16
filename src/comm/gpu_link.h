// A group's way between its GPUs: a communicator, and a stream for it.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "comm/group.h"
#include "device/gpu.h"
#include "device/side_stream.h"

namespace drover {

class GpuLink {
 public:
  explicit GpuLink(std::unique_ptr<Communicator> communicator) : communicator_(std::move(communicator)) {}

  struct Work {
    std::vector<Collective> calls;
    std::vector<std::pair<at::Tensor, at::Tensor>> copies_before, copies_after;  // From the first to the second.
  };

  // `after` is of some GpuLink, or null. Waiting holds up the current stream, and never the host.
  std::shared_ptr<Exchange> start(Work work, std::shared_ptr<Exchange> after, bool only_when_awaited) const;

  // These three are for the watchdog's thread.
  std::string failure() const { return communicator_->failure(); }
  // The number of the oldest call that has not ended, if there is one.
  std::optional<int64_t> oldest_call() const;
  // `start` throws AnotherRankEnded from then on.
  void abort() const;

 private:
  class Queued;

  std::shared_ptr<c10::Event> launch(const Work& work, const c10::Event* earlier) const;
  void forget_ended_calls() const;

  std::unique_ptr<Communicator> communicator_;
  SideStream stream_;
  mutable std::atomic<bool> is_aborted_ = false;
  mutable std::mutex mutex_;                              // Over the two below.
  mutable std::deque<std::shared_ptr<c10::Event>> ends_;  // Of the calls under way. Null while one is being queued.
  mutable int64_t calls_ended_ = 0;
};

// Group's collectives of the same names. Parts that are equal and neighbours take one call, and others one each.
GpuLink::Work gathering(const Group::Parts& parts);
GpuLink::Work scattered_summing(const Group::Parts& parts, const std::vector<at::Tensor>& sums, int64_t own_rank);

}  // namespace drover
