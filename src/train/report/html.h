// Keeps users' text as text in a page.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace drover::train {

// For HTML's text and quoted attributes.
inline std::string escaped(std::string_view text) {
  std::string safe;
  for (const char byte : text) {
    const bool is_markup = std::string_view("<>&\"'").find(byte) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", static_cast<int>(byte)) : std::string(1, byte);
  }
  return safe;
}

}  // namespace drover::train
