#include "comm/gpu_watchdog.h"

#include <fmt/format.h>

#include <future>
#include <thread>

#include "base/words.h"

namespace drover::comm {

GpuWatchdog::GpuWatchdog(double timeout_seconds)
    : timeout_(timeout_seconds), gpu_(backend::gpu_runtime()->current().index()) {}

std::shared_ptr<GpuLink> GpuWatchdog::join(const std::string& id, int rank, int size) {
  std::unique_lock lock(mutex_);
  watched_.emplace_back();
  lock.unlock();
  auto link = std::make_shared<GpuLink>(backend::gpu_runtime()->join(id, rank, size));
  lock.lock();
  watched_.back() = {link};
  return link;
}

std::string GpuWatchdog::failure() {
  constexpr double longest_gap = 0.5;
  const std::scoped_lock lock(mutex_);
  const double elapsed = std::min(std::exchange(since_look_, {}).seconds(), longest_gap);
  try {
    backend::gpu_runtime()->use(gpu_);  // A thread starts on GPU 0, and would leave a context there.
    for (auto& [link, call, waited] : watched_) {
      if (std::string message = link ? link->failure() : ""; !message.empty()) return message;
      const std::optional<int64_t> oldest = link ? link->oldest_call() : -1;
      waited = oldest && oldest == call ? waited + elapsed : 0;
      call = oldest;
      if (waited < timeout_) continue;
      return fmt::format(
          "a collective has not ended on its GPU after {} (`ddp_timeout`). Check the GPUs and their links with "
          "`drover doctor --nproc N` and NCCL_DEBUG=INFO, and resume from the last checkpoint.",
          format_duration(waited));
    }
  } catch (const c10::Error& error) {
    return backend::first_line(error);
  }
  return "";
}

bool GpuWatchdog::abort() {
  const std::scoped_lock lock(mutex_);
  // Each has a thread, since freeing one waits for the kernels of the others.
  std::vector<std::future<void>> aborts;
  for (const Watched& watched : std::exchange(watched_, {})) {
    if (!watched.link) continue;
    std::packaged_task<void()> task([link = watched.link, gpu = gpu_] {
      backend::gpu_runtime()->use(gpu);
      link->abort();
    });
    aborts.push_back(task.get_future());
    std::thread(std::move(task)).detach();
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  return std::ranges::all_of(
      aborts, [&](const std::future<void>& done) { return done.wait_until(deadline) == std::future_status::ready; });
}

}  // namespace drover::comm
