#include "base/error.h"
#include "comm/host_transport.h"

namespace drover::comm {
namespace {

InputError no_mpi() {
  return {{},
          "this build of Drover has no MPI, which `--nproc`, `mpirun` and `srun` need",
          "Start the ranks with `torchrun --no-python`, or build with -DDROVER_WITH_MPI=ON"};
}

}  // namespace

std::unique_ptr<HostTransport> join_through_mpi() { throw no_mpi(); }

std::string mpirun_path() { throw no_mpi(); }

}  // namespace drover::comm
