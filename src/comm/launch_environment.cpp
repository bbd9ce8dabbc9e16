#include "comm/launch_environment.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace drover {
namespace {

using Launcher = LaunchEnvironment::Launcher;

// From the first of the variables that holds one.
std::optional<int64_t> number_from(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* text = std::getenv(variable);
    int64_t number = 0;
    if (text != nullptr && std::from_chars(text, text + std::strlen(text), number).ec == std::errc()) return number;
  }
  return std::nullopt;
}

}  // namespace

LaunchEnvironment read_launch_environment() {
  // A batch script has SLURM_NTASKS and is one process; only srun sets the step's count.
  const std::optional<int64_t> ranks = number_from({"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"});
  const std::optional<int64_t> torch_ranks = number_from({"WORLD_SIZE"});
  const std::optional<int64_t> torch_rank = number_from({"RANK"});
  const std::optional<int64_t> mpi_rank = number_from({"PMIX_RANK"});
  if (torch_ranks > 1 && torch_rank && !(mpi_rank && ranks == torch_ranks)) {
    return {Launcher::torchrun, *torch_rank, torch_ranks, number_from({"LOCAL_WORLD_SIZE"})};
  }
  if (mpi_rank && ranks != 1) return {Launcher::mpi, *mpi_rank, ranks};
  if (ranks > 1) return {Launcher::without_pmix, number_from({"PMI_RANK", "SLURM_PROCID"}).value_or(0), ranks};
  return {};
}

void require_usable_launcher(const LaunchEnvironment& environment, const std::string& command) {
  if (environment.launcher == Launcher::none || environment.launcher == Launcher::mpi) return;
  const int64_t ranks = environment.ranks.value();
  const std::string with_mpirun = fmt::format("`mpirun -n {} --bind-to none {}`", ranks, command);
  if (environment.launcher == Launcher::without_pmix) {
    throw InputError(
        {}, fmt::format("this launcher started {} processes without PMIx, so they cannot find each other", ranks),
        fmt::format("Run `srun --mpi=pmix {}`, or with Open MPI's launcher {}", command, with_mpirun));
  }
  throw InputError(
      {}, fmt::format("torchrun starts no MPI job, so its {} processes would be separate runs", ranks),
      "Run " + (environment.ranks_per_host.value_or(ranks) == ranks ? fmt::format("`{} --nproc {}`", command, ranks)
                                                                    : with_mpirun));
}

}  // namespace drover
