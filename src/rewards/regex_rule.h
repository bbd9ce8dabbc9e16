// `regex`: 1 where a pattern, in Python's syntax, is found in the completion.
#pragma once

#include "rewards/rules.h"

namespace drover {

// Oniguruma sets up its tables while it compiles, so no other thread may be loading a tokenizer.
std::unique_ptr<RewardRule> make_regex_rule(const RewardConfig& reward);

}  // namespace drover
