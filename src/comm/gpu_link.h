// A group's way between its GPUs: a communicator, and a stream for it.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "backend/device/gpu.h"
#include "backend/device/side_stream.h"
#include "comm/group.h"

namespace drover::comm {

class GpuLink {
 public:
  explicit GpuLink(std::unique_ptr<backend::Communicator> communicator) : communicator_(std::move(communicator)) {}

  // Each of `from` goes into the same of `to`, which may have another type.
  struct Copies {
    std::vector<at::Tensor> from, to;

    void add(const at::Tensor& source, const at::Tensor& target) {
      if (source.numel() == 0) return;
      from.push_back(source.view(-1));
      to.push_back(target.view(-1));
    }
  };

  struct Work {
    std::vector<backend::Collective> calls;
    Copies copies_before, copies_after, additions_after;
  };

  // `after` is of some GpuLink, or null. Waiting holds up the current stream, and never the host.
  std::shared_ptr<Transfer> start(Work work, std::shared_ptr<Transfer> after, bool only_when_awaited) const;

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

  std::unique_ptr<backend::Communicator> communicator_;
  backend::SideStream stream_;
  mutable std::atomic<bool> is_aborted_ = false;
  mutable std::mutex mutex_;                              // Over the two below.
  mutable std::deque<std::shared_ptr<c10::Event>> ends_;  // Of the calls under way. Null while one is being queued.
  mutable int64_t calls_ended_ = 0;
};

}  // namespace drover::comm
