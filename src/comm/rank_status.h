// What a rank is doing, for whoever must say so once it cannot.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace drover::comm {

// Plain data, since it is sent in heartbeats and shared with the launcher.
struct RankStatus {
  int64_t step = 0;  // The one under way; 0 before the first.
  std::array<char, 96> operation = {"starting"};
  int64_t planned_bytes = 0;
  int exit_code = -1;  // Set once it has ended in order.

  std::string where() const;  // "at step 3, while ..."
  // For a rank that was, or may have been, killed by signal 9.
  std::string memory_hint() const;
};

}  // namespace drover::comm
