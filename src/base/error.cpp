#include "base/error.h"

#include <fmt/format.h>

namespace drover {
namespace {

std::string one_per_line(const std::vector<InputError>& all) {
  if (all.size() == 1) return all.front().what();
  std::string text = fmt::format("{} problems", all.size());
  for (const InputError& error : all) text += fmt::format("\n  {}", error.what());
  return text;
}

}  // namespace

std::string Place::str() const { return line > 0 ? fmt::format("{}:{}", file, line) : file; }

InputError::InputError(const Place& place, std::string_view problem, std::string_view remedy)
    : std::runtime_error(fmt::format("{}{}{}. {}{}", place.str(), place.file.empty() ? "" : ": ", problem, remedy,
                                     remedy.ends_with('?') ? "" : ".")) {}

InputError::InputError(const std::vector<InputError>& all) : std::runtime_error(one_per_line(all)) {}

}  // namespace drover
