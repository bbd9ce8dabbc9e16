// Regular expressions that users write to pick parameters and modules by name.
#pragma once

#include <fmt/format.h>

#include <regex>
#include <string>

#include "base/error.h"

namespace drover::params {

inline std::regex compile_pattern(const std::string& pattern, const Place& place, const std::string& remedy) {
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    throw InputError(place, fmt::format("`{}` is not a regular expression ({})", pattern, error.what()), remedy);
  }
}

}  // namespace drover::params
