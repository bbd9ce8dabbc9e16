// Keeps users' text as text in a page.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "base/json.h"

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

// A field's value, ready for a page. Empty if it is missing.
inline std::string text_of(const Json& object, const std::string& field) {
  const Json value = object.value(field, Json());
  if (value.is_number_float()) return fmt::format("{:.4g}", value.get<double>());
  return escaped(value.is_null() ? "" : value.is_string() ? value.get<std::string>() : json_line(value));
}

}  // namespace drover::train
