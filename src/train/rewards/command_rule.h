// `command`: the user's long-lived program reads a JSON line, and answers a line with a number or `null`.
#pragma once

#include "train/rewards/rules.h"

namespace drover::train {

// Starts the program. A failed score() kills it, since later answers could belong to other completions.
std::unique_ptr<RewardRule> make_command_rule(const config::RewardConfig& reward);

}  // namespace drover::train
