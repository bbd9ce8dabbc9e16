// This process as a rank of a job. A thread of its own moves exchanges on while the rank computes, and sends the
// heartbeat that tells a slow rank from a dead one.
#pragma once

#include <functional>

#include "comm/host_transport.h"
#include "comm/rank_status.h"
#include "comm/transport.h"

namespace drover::comm {

class Session : public Transport {
 public:
  virtual int64_t rank() const = 0;
  virtual int64_t size() const = 0;
  virtual std::vector<int64_t> ranks_on_this_host() const = 0;

  static constexpr int gave_up = -1;  // The outcome of a rank that ends only because another did.
  // Tells every rank how this one ended, and waits to hear the same from all. Call it twice: once with the outcome, and
  // again when all has been said, since the first rank to exit may have the others killed.
  virtual std::vector<int> share_outcome(int outcome) = 0;
  // Only after a job in which all ranks succeeded.
  virtual void finalize() = 0;

  // Sends this rank's status now, and not only with the next heartbeat.
  virtual void announce_status() = 0;

  // A rank that waits for its GPU hears of nothing. So the session's thread calls `abort` and ends the job if `failure`
  // gives a message, and calls `give_up` once another rank has failed for some seconds.
  struct GpuWatch {
    std::function<std::string()> failure;
    std::function<void()> abort;
    std::function<void()> give_up;
  };
  virtual void watch_gpu(GpuWatch watch) = 0;
};

// The session is never destroyed: after a failure, the transport may still be writing to its tensors. `status` must
// last as long. A rank that is silent for `timeout` seconds ends the job. `is_supervised` says that a launcher of ours
// reports ranks that die.
Session* start_session(std::unique_ptr<HostTransport> transport, RankStatus& status, double timeout,
                       bool is_supervised);

}  // namespace drover::comm
