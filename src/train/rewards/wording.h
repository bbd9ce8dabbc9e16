// Pieces of the rules' messages.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "base/error.h"

namespace drover::train {

// The start of `text` in quotes, escaped so that it is safe on a terminal.
inline std::string quoted_excerpt(std::string_view text) {
  constexpr size_t max_bytes = 60;
  return fmt::format("{:?}{}", text.substr(0, max_bytes), text.size() > max_bytes ? "..." : "");
}

// " (file:line)", or nothing for an unknown place.
inline std::string in_brackets(const Place& place) {
  return place.file.empty() ? "" : fmt::format(" ({})", place.str());
}

}  // namespace drover::train
