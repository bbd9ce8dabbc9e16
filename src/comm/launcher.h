// `--nproc`: Drover stays as the parent of mpirun. It relays stop signals, which mpirun would answer by killing the
// ranks, says what became of a rank that is lost, and sets the exit code. No rank outlives it.
#pragma once

#include <optional>
#include <vector>

#include "comm/rank_status.h"

namespace drover::comm {

// Runs this program with `arguments` on that many ranks of this machine, and returns the job's exit code.
int launch_ranks(int64_t ranks, const std::vector<std::string>& arguments);

// For a rank that was started so, those arguments.
std::optional<std::vector<std::string>> arguments_from_launcher();

// For such a rank: takes over the launcher's standard output and error, and returns the status that the
// launcher reads. Null under any other launcher.
RankStatus* attach_to_launcher(int64_t rank);

}  // namespace drover::comm
