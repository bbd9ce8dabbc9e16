// The key that makes a reward each of RewardConfig's kinds, in their order.
#pragma once

#include <array>

namespace drover::config {

constexpr std::array reward_kinds = {"regex", "exact_match", "last_number", "model", "command"};

}  // namespace drover::config
