// Watches a rank's communicators from another thread, since a collective that hangs would hold its GPU for ever.
#pragma once

#include "base/progress.h"
#include "comm/gpu_link.h"

namespace drover::comm {

class GpuWatchdog {
 public:
  explicit GpuWatchdog(double timeout_seconds);  // For the GPU in use.

  // GpuRuntime::join, which is timed like a collective.
  std::shared_ptr<GpuLink> join(const std::string& id, int rank, int size);

  // Empty while all is well. Call it several times a second: longer gaps count as a suspended job, not as waiting.
  std::string failure();
  // Aborts every communicator. Returns false if that has not ended within some seconds, and the process must then exit.
  bool abort();

 private:
  struct Watched {
    std::shared_ptr<GpuLink> link;  // Null while its ranks are joining.
    std::optional<int64_t> call;
    double waited = 0;
  };

  double timeout_;
  int gpu_;
  std::mutex mutex_;  // Over all below.
  std::vector<Watched> watched_;
  Stopwatch since_look_;
};

}  // namespace drover::comm
