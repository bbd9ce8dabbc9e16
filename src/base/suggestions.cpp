#include "base/suggestions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "base/words.h"

namespace drover {
namespace {

std::string evened(std::string_view name) {
  constexpr size_t longest_compared = 200;
  std::string text(name.substr(0, longest_compared));
  for (char& letter : text)
    letter = letter == '-' || letter == ' ' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::string without_digits(std::string text) {
  std::erase_if(text, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return text;
}

size_t most_slips(size_t letters) { return letters < 4 ? 0 : letters < 10 ? 1 : 2; }

}  // namespace

std::optional<std::string> slip_of(std::string_view name, const std::vector<std::string>& candidates) {
  const std::string typed = evened(name);
  std::optional<std::string> best;
  size_t least = std::numeric_limits<size_t>::max();
  for (const std::string& candidate : candidates) {
    const std::string known = evened(candidate);
    const size_t distance = edit_distance(typed, known);
    if (distance >= least || distance > most_slips(std::max(typed.size(), known.size()))) continue;
    if (distance > 0 && without_digits(typed) == without_digits(known)) return std::nullopt;
    best = candidate;
    least = distance;
  }
  return best;
}

std::string suggest_among(std::string_view name, std::vector<std::string> candidates) {
  if (const std::optional<std::string> meant = slip_of(name, candidates)) {
    const auto is_as_near = [&](const std::string& other) {
      return other != *meant && edit_distance(name, other) <= edit_distance(name, *meant);
    };
    if (std::ranges::none_of(candidates, is_as_near)) return fmt::format("Did you mean `{}`?", *meant);
  }
  constexpr size_t most_listed = 8;
  std::ranges::sort(candidates);
  candidates.erase(std::ranges::unique(candidates).begin(), candidates.end());
  const bool lists_all = candidates.size() <= most_listed;
  if (!lists_all) {
    const std::string typed = evened(name);
    std::ranges::stable_sort(candidates, {}, [&](const std::string& other) { return edit_distance(typed, other); });
    candidates.resize(most_listed);
  }
  return fmt::format("Choose among `{}`{}", fmt::join(candidates, "`, `"), lists_all ? "" : " and others");
}

}  // namespace drover
