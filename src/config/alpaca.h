// The prompts of Stanford Alpaca, in the styles that Axolotl writes as `alpaca:STYLE`.
#pragma once

#include <optional>
#include <string_view>

#include "config/config.h"

namespace drover::config {

// Unset for an unknown style. `instruct` is Stanford's own.
std::optional<CustomPrompt> alpaca_prompt(std::string_view style);

}  // namespace drover::config
