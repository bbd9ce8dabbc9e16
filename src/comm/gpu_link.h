// A group's way between its GPUs: a communicator, and a stream for it.
#pragma once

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
  std::string failure() const { return communicator_->failure(); }

 private:
  class Queued;

  std::unique_ptr<Communicator> communicator_;
  SideStream stream_;
};

// Group's collectives of the same names. Parts that are equal and neighbours take one call, and others one each.
GpuLink::Work gathering(const Group::Parts& parts);
GpuLink::Work scattered_summing(const Group::Parts& parts, const std::vector<at::Tensor>& sums, int64_t own_rank);

}  // namespace drover
