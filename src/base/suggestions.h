// What to say about a name that is not known.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drover {

// The candidate that `name` is a slip of the keyboard for, if there is one. Case, dashes and spaces do not count. A
// name that differs in its digits alone, as `llama2` from `llama3`, means something else.
std::optional<std::string> slip_of(std::string_view name, const std::vector<std::string>& candidates);

// A remedy: that candidate if no other is as near, or else a few of the nearest to choose from.
std::string suggest_among(std::string_view name, std::vector<std::string> candidates);

}  // namespace drover
