// What started this process, as its environment tells.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace drover::comm {

// Of the TCPStore in which torchrun's ranks meet.
struct StoreAddress {
  std::string host;
  uint16_t port = 0;
  bool is_served = false;  // By torchrun itself. Otherwise rank 0 serves it.
};

struct LaunchEnvironment {
  enum class Launcher {
    none,  // Or one that started a single process.
    mpi,   // Open MPI's mpirun, or srun with PMIx.
    torchrun,
    without_pmix,  // srun, or another MPI's launcher: the processes could not find each other.
  };

  Launcher launcher = Launcher::none;
  int64_t rank = 0;
  std::optional<int64_t> ranks;
  // Under torchrun.
  std::optional<StoreAddress> store;
  std::string host;

  bool can_join() const { return launcher == Launcher::mpi || store; }
};

LaunchEnvironment read_launch_environment();

// Throws InputError, with the command to run in its place, for a launcher whose processes would be separate runs.
// `command` is Drover's own command line.
void require_usable_launcher(const LaunchEnvironment& environment, const std::string& command);

}  // namespace drover::comm
