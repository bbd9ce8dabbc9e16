#include "comm/launch_environment.h"

#include <fmt/format.h>

#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/files.h"

namespace drover::comm {
namespace {

// From the first of the variables that holds one.
std::optional<int64_t> number_from(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* text = std::getenv(variable);
    int64_t number = 0;
    if (text != nullptr && std::from_chars(text, text + std::strlen(text), number).ec == std::errc()) return number;
  }
  return std::nullopt;
}

std::optional<StoreAddress> store_address() {
  const char* host = std::getenv("MASTER_ADDR");
  const int64_t port = number_from({"MASTER_PORT"}).value_or(0);
  if (host == nullptr || *host == 0 || port <= 0 || port > UINT16_MAX) return std::nullopt;
  const char* is_served = std::getenv("TORCHELASTIC_USE_AGENT_STORE");
  return StoreAddress{host, static_cast<uint16_t>(port), is_served != nullptr && is_served == std::string_view("True")};
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return fmt::format("{} {}", name.data(), number_from({"GROUP_RANK"}).value_or(0));
}

// `srun --pty bash` gives its first task a terminal, and the others end at once. What is typed there inherits the
// step's variables. A further srun from that shell hands SLURM_PTY_PORT on, but its tasks read from pipes.
bool is_in_slurm_shell() {
  if (std::getenv("SLURM_PTY_PORT") == nullptr || number_from({"SLURM_PROCID"}).value_or(0) != 0) return false;
  // Another launcher, started from the shell, has set these.
  if (number_from({"OMPI_COMM_WORLD_SIZE"}) || number_from({"PMIX_RANK", "PMI_RANK"}).value_or(0) != 0) return false;
  if (const auto ranks = number_from({"PMI_SIZE"}); ranks && ranks != number_from({"SLURM_STEP_NUM_TASKS"}))
    return false;
  const int64_t task = number_from({"SLURM_TASK_PID"}).value_or(0);
  if (task == ::getpid()) return false;
  std::error_code unseen;  // As from a container that the shell started.
  const std::string input = fs::read_symlink(fmt::format("/proc/{}/fd/0", task), unseen);
  return unseen || input.starts_with("/dev/pts/");
}

}  // namespace

LaunchEnvironment read_launch_environment() {
  // A batch script has SLURM_NTASKS and is one process; only srun sets the step's count.
  const bool is_in_shell = is_in_slurm_shell();
  const std::optional<int64_t> ranks =
      is_in_shell ? std::nullopt : number_from({"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"});
  const std::optional<int64_t> torch_ranks = number_from({"WORLD_SIZE"});
  const std::optional<int64_t> torch_rank = number_from({"RANK"});
  const std::optional<int64_t> mpi_rank = is_in_shell ? std::nullopt : number_from({"PMIX_RANK"});
  if (torch_ranks > 1 && torch_rank && !(mpi_rank && ranks == torch_ranks)) {
    const bool is_sound = *torch_rank >= 0 && torch_rank < torch_ranks;
    return {LaunchEnvironment::Launcher::torchrun, *torch_rank, torch_ranks, is_sound ? store_address() : std::nullopt,
            host_name()};
  }
  if (mpi_rank && ranks != 1) return {LaunchEnvironment::Launcher::mpi, *mpi_rank, ranks};
  if (ranks > 1)
    return {LaunchEnvironment::Launcher::without_pmix, number_from({"PMI_RANK", "SLURM_PROCID"}).value_or(0), ranks};
  return {};
}

void require_usable_launcher(const LaunchEnvironment& environment, const std::string& command) {
  if (environment.launcher == LaunchEnvironment::Launcher::none || environment.can_join()) return;
  const int64_t ranks = environment.ranks.value();
  const std::string with_mpirun = fmt::format("`mpirun -n {} --bind-to none {}`", ranks, command);
  if (environment.launcher == LaunchEnvironment::Launcher::without_pmix) {
    throw InputError(
        {}, fmt::format("this launcher started {} processes without PMIx, so they cannot find each other", ranks),
        fmt::format("Run `srun --mpi=pmix {}`, or with Open MPI's launcher {}", command, with_mpirun));
  }
  throw InputError(
      {}, fmt::format("WORLD_SIZE is {}, and RANK, MASTER_ADDR or MASTER_PORT is missing or out of range", ranks),
      fmt::format("Run `torchrun --no-python {}`, or unset WORLD_SIZE", command));
}

}  // namespace drover::comm
