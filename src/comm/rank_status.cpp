#include "comm/rank_status.h"

#include <fmt/format.h>

#include "base/words.h"

namespace drover::comm {

std::string RankStatus::where() const {
  return fmt::format("{}, while {:.95}", step > 0 ? fmt::format("at step {}", step) : "before step 1",
                     operation.data());
}

std::string RankStatus::memory_hint() const {
  const std::string plan =
      planned_bytes > 0 ? fmt::format(" The plan was {} for each rank.", format_bytes(planned_bytes)) : "";
  return fmt::format(
      "Signal 9 most probably means that the host ran out of memory.{} See what else runs there, or set a "
      "lower `memory_limit`.",
      plan);
}

}  // namespace drover::comm
