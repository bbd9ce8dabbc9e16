// The socket between the launcher and each of its ranks. It hands over open files, and each side sees the other die.
#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <string>

namespace drover::comm {

constexpr const char* link_variable = "DROVER_LAUNCHER";  // Holds the socket's name.

struct LinkedRank {
  int socket = -1;
  pid_t process = 0;
  int64_t rank = 0;
};

using SharedFiles = std::array<int, 3>;  // Standard output, standard error, and the memory with every rank's status.

int listen_for_ranks(const std::string& name);
// Unset for a caller that is another user's, or is gone.
std::optional<LinkedRank> accept_rank(int listener, const SharedFiles& files);
// From then on, the process ends when the launcher ends.
SharedFiles connect_to_launcher(const std::string& name, int64_t rank);

}  // namespace drover::comm
