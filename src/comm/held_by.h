// Which of the data-parallel ranks hold a parameter.
#pragma once

#include <array>

namespace drover::comm {

// All of them, or one of each expert-parallel group.
enum class HeldBy { all, one_of_group };
constexpr std::array all_held_by = {HeldBy::all, HeldBy::one_of_group};

}  // namespace drover::comm
