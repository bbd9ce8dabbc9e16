// `regex`: 1 where a pattern, in Python's syntax, is found in the completion.
#pragma once

#include "train/rewards/rules.h"

namespace drover::train {

// Oniguruma sets up its tables while it compiles, so no other thread may be loading a tokenizer.
std::unique_ptr<RewardRule> make_regex_rule(const config::RewardConfig& reward);

}  // namespace drover::train
