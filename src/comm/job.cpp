#include "comm/job.h"

#include <fmt/format.h>
#include <sys/prctl.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <numeric>
#include <thread>

#include "base/log.h"
#include "base/stop_signals.h"
#include "base/words.h"
#include "comm/gpu_watchdog.h"
#include "comm/launcher.h"

namespace drover::comm {

namespace {

// There is no heartbeat until all ranks have joined. Rank 0 speaks first, unless it is the one that is missing.
std::jthread watch_the_start(int64_t rank, double timeout, RankStatus& status) {
  constexpr double slow_start = 30;
  const double patience = std::max(timeout, slow_start) + (rank == 0 ? 0 : 5);
  return std::jthread([patience, &status](const std::stop_token& has_joined) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, has_joined, std::chrono::duration<double>(std::min(patience, 1e9)),
                                           [] { return false; });
    if (has_joined.stop_requested()) return;
    log_error(
        fmt::format("Not all ranks have joined the job after {} (`ddp_timeout`). Check the hosts and the network.",
                    format_duration(patience)));
    status.exit_code = 1;
    std::_Exit(1);
  });
}

}  // namespace

void Job::join(const LaunchEnvironment& launch, double timeout) {
  const int64_t rank = launch.rank;
  handle_stop_signals();
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // Ranks would survive an mpirun that is killed.
  if (RankStatus* shared = attach_to_launcher(rank)) status_ = shared;
  if (rank != 0) silence_log();
  const std::jthread watch = watch_the_start(rank, timeout, *status_);
  timeout_ = timeout;
  uses_store_ = launch.store.has_value();
  session_ = start_session(uses_store_ ? join_through_store(launch) : join_through_mpi(), *status_, timeout,
                           has_own_launcher());
  std::vector<int64_t> everyone(session_->size());
  std::iota(everyone.begin(), everyone.end(), 0);
  world_ = {session_, std::move(everyone), session_->rank(), 0};
  host_ = group(session_->ranks_on_this_host(), 1);
}

Group Job::on_gpus(Group group, int lane) const {
  if (group.size() == 1) return group;
  std::shared_ptr<GpuLink>& link = gpu_links_[{group.members(), lane}];
  if (!link) {
    now_doing("connecting the GPUs");
    const backend::GpuRuntime& runtime = *backend::gpu_runtime();
    const std::string id = group.from_leader(group.leads() ? runtime.new_communicator_id() : "");
    if (!watchdog_) {
      watchdog_ = std::make_shared<GpuWatchdog>(timeout_);
      session_->watch_gpu({[this] { return watchdog_->failure(); }, [this] { watchdog_->abort(); },
                           [this] { finish(Session::gave_up, [](const std::string&) {}); }});
    }
    link = watchdog_->join(id, static_cast<int>(group.rank()), static_cast<int>(group.size()));
  }
  group.set_gpu_link(link);
  return group;
}

void Job::set_step(int64_t step) const {
  status_->step = step;
  // Steps can be shorter than the time between heartbeats.
  if (session_ != nullptr) session_->announce_status();
}

void Job::now_doing(std::string_view operation) const {
  decltype(status_->operation) text{};
  operation.copy(text.data(), text.size() - 1);
  status_->operation = text;
}

void Job::one_rank_first(const std::function<void()>& work) const {
  if (host_.leads()) work();
  host_.barrier();
  if (!host_.leads()) work();
}

int Job::finish(int code, const std::function<void(const std::string&)>& report) const {
  if (session_ == nullptr) {
    if (code != 0) report("");
    return code;
  }
  const std::scoped_lock only_one(finishing_);  // The session's thread may end the job too.
  now_doing("ending");
  const std::vector<int> outcomes = session_->share_outcome(code);
  const auto first = std::ranges::find_if(outcomes, [](int outcome) { return outcome > 0; });
  const bool all_succeeded = std::ranges::count(outcomes, 0) == std::ssize(outcomes);
  const int64_t reporter =
      first != outcomes.end() ? first - outcomes.begin() : std::ranges::min_element(outcomes) - outcomes.begin();
  if (!all_succeeded && reporter == world_.rank()) report(reporter == 0 ? "" : fmt::format("rank {}: ", reporter));
  std::fflush(nullptr);
  status_->exit_code = all_succeeded ? 0 : first != outcomes.end() ? *first : 1;
  session_->share_outcome(0);
  // NCCL's threads must not outlive the CUDA runtime, which ends with the process's static objects.
  const bool has_freed_gpus = !watchdog_ || watchdog_->abort();
  if (!all_succeeded) std::_Exit(status_->exit_code);
  session_->finalize();
  if (!has_freed_gpus) std::_Exit(0);
  return 0;
}

}  // namespace drover::comm
