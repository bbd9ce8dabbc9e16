// The problems and notes gathered while a config is read, so that all of them are shown at once.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace drover::config {

struct Findings {
  std::vector<InputError> errors;
  std::vector<std::string> notes;

  void refuse(const Place& place, std::string_view problem, std::string_view remedy) {
    errors.emplace_back(place, problem, remedy);
  }
  void note(const Place& place, const std::string& remark) { notes.push_back(place.str() + ": " + remark + "."); }
};

// The user's text for a message: in backticks, on one short line, and cut where an access token seems to start.
std::string shown(std::string_view text);

}  // namespace drover::config
