// This process's place among those of one command. Alone, it starts no MPI.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "comm/group.h"
#include "comm/session.h"

namespace drover::comm {

class GpuWatchdog;

class Job {
 public:
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Joins the job that its launcher started. From then on only rank 0 logs. A rank that is silent for `timeout` seconds
  // ends the job, and so does a collective that a GPU has waited in for as long.
  void join(const LaunchEnvironment& launch, double timeout);

  const Group& world() const { return world_; }
  const Group& host() const { return host_; }
  // `channel` is from 2 up, as Group asks.
  Group group(std::vector<int64_t> members, int channel) const {
    return {session_, std::move(members), world_.rank(), channel};
  }
  // The same group, which also takes tensors on the GPU in use. All its members call this. Groups with the same members
  // and `lane` share a stream, on which their work is done in order.
  Group on_gpus(Group group, int lane) const;
  bool uses_store() const { return uses_store_; }
  bool has_own_launcher() const { return status_ != &own_status_; }

  // For the message about a rank that is lost.
  void now_doing(std::string_view operation) const;
  void set_step(int64_t step) const;
  void set_planned_bytes(int64_t bytes) const { status_->planned_bytes = bytes; }

  // One rank of each host runs `work` first, so that the others find its downloads and caches.
  void one_rank_first(const std::function<void()>& work) const;

  // Meets the other ranks. Of those that failed, the lowest calls `report`, with its name unless it is rank 0.
  // Returns the job's exit code; where ranks were left in mid-exchange, it exits with it.
  // `code` is Session::gave_up after AnotherRankEnded.
  int finish(int code, const std::function<void(const std::string& who)>& report) const;

 private:
  Session* session_ = nullptr;
  RankStatus own_status_;
  RankStatus* status_ = &own_status_;
  Group world_;
  Group host_;
  bool uses_store_ = false;
  double timeout_ = 0;
  mutable std::map<std::pair<std::vector<int64_t>, int>, std::shared_ptr<GpuLink>> gpu_links_;
  mutable std::shared_ptr<GpuWatchdog> watchdog_;
  mutable std::mutex finishing_;
};

}  // namespace drover::comm
