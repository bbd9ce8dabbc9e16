#include "train/setup/job_setup.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "backend/backend.h"
#include "backend/device/gpu.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "config/load.h"
#include "plan/layouts.h"

namespace drover::train {
namespace {

void require_same_config(const comm::Job& job, const config::Config& config) {
  Json own = Json::parse(config::config_to_json(config));
  for (const char* of_one_host : {"threads", "offload_dir", "dataset_prepared_path"}) own.erase(of_one_host);
  const Json first = Json::parse(job.world().from_leader(json_line(own)));
  std::vector<std::string> keys;
  for (const Json& change : Json::diff(first, own)) keys.push_back(change.at("path").get<std::string>().substr(1));
  const std::vector<std::string> differences = job.world().gather(fmt::format("{}", fmt::join(keys, "`, `")));
  for (size_t rank = 0; rank < differences.size(); ++rank) {
    if (differences[rank].empty()) continue;
    throw InputError({config.file},
                     fmt::format("the config of rank {} differs from rank 0's in `{}`", rank, differences[rank]),
                     "Give every rank the same file and flags");
  }
}

// Those on this host that may run on the same cores, this one included.
int64_t ranks_on_these_cores(const comm::Job& job) {
  cpu_set_t cores{};
  ::sched_getaffinity(0, sizeof cores, &cores);
  const std::string own(reinterpret_cast<const char*>(&cores), sizeof cores);
  return std::ranges::count(job.host().gather(own), own);
}

}  // namespace

void share_out_gpus(const comm::Job& job, const config::Config& config) {
  const bool has_gpu = backend::local_machine(config).device != backend::DeviceKind::cpu;
  if (job.world().any(has_gpu) && job.world().any(!has_gpu)) {
    throw InputError(config.place_of("device"), "some ranks see a GPU and others do not",
                     "Give every rank one, or use `device: cpu`");
  }
  if (!has_gpu) {
    if (job.uses_store())
      log_note("under torchrun, CPU tensors pass through its store. `--nproc` and `mpirun` are faster");
    return;
  }
  // A launcher may show each rank all of the host's GPUs, or only its own.
  const backend::GpuRuntime& runtime = *backend::gpu_runtime();
  const int index = static_cast<int>(job.host().rank() % runtime.count());
  const std::vector<std::string> taken = job.host().gather(runtime.properties(index).identity);
  if (const std::set<std::string> distinct(taken.begin(), taken.end()); distinct.size() < taken.size()) {
    throw InputError(config.place_of("device"),
                     fmt::format("each rank needs a GPU of its own, and a host has {} for its {} ranks",
                                 distinct.size(), taken.size()),
                     "Start fewer ranks, or use `device: cpu`");
  }
  runtime.use(index);
}

void settle_config(const comm::Job& job, config::Config& config) {
  if (job.world().size() == 1) {
    backend::local_machine(config);  // Refuses a device that is missing before any data is read.
    return;
  }
  job.now_doing("comparing configs");
  require_same_config(job, config);
  share_out_gpus(job, config);
  backend::share_cores(ranks_on_these_cores(job));
  if (job.world().any(!backend::local_machine(config).fast_bf16) && config.bf16 == config::Toggle::automatic) {
    if (job.world().any(backend::local_machine(config).fast_bf16)) config.bf16 = config::Toggle::off;
  }
  plan::scale_batch_to_ranks(job.world().size(), config);
}

void require_same(const comm::Job& job, const std::string& fingerprint, std::string_view what) {
  const std::vector<std::string> all = job.world().gather(fingerprint);
  const auto other = std::ranges::find_if(all, [&](const std::string& theirs) { return theirs != all.front(); });
  if (other == all.end()) return;
  throw InputError({}, fmt::format("{} of rank {} differs from rank 0's", what, other - all.begin()),
                   "Give every host the same files, or put them on a shared file system");
}

void require_shared_output_dir(const comm::Job& job, const config::Config& config) {
  const comm::Group& world = job.world();
  if (world.size() == 1) return;
  job.now_doing("checking `output_dir`");
  const std::string name = world.from_leader(fmt::format(".checkpoint-probe-{:08x}.partial", std::random_device()()));
  const fs::path probe = fs::path(config.output_dir) / name;
  if (world.leads()) write_file(probe, "");
  world.barrier();
  constexpr double patience = 3;  // A network file system may take a moment.
  std::error_code ignored;
  for (const Stopwatch clock; !fs::exists(probe, ignored) && clock.seconds() < patience;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  const double blind_rank = world.max(fs::exists(probe, ignored) ? 0 : static_cast<double>(world.rank()));
  if (world.leads()) fs::remove(probe);
  if (blind_rank == 0) return;
  throw InputError(config.place_of("output_dir"),
                   fmt::format("rank {} does not see the `output_dir` that rank 0 does, {}", blind_rank,
                               fs::absolute(config.output_dir).string()),
                   "Put it on a file system that all hosts share, at the same path");
}

}  // namespace drover::train
