#include "data/chat/markers.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "data/jinja/unicode.h"

namespace drover::data {
namespace {

constexpr size_t max_marker_bytes = 64;

bool mentions(std::string_view marker, std::initializer_list<std::string_view> words) {
  const std::string lower = jinja::change_case(marker, jinja::Casing::lower);
  return std::ranges::any_of(words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

}  // namespace

std::vector<Span> find_markers(std::string_view text, Span within) {
  text = text.substr(0, within.end);
  std::vector<Span> markers;
  for (size_t at = within.begin; at < text.size(); ++at) {
    if (text[at] != '<' && text[at] != '[') continue;
    const std::string_view inside = text.substr(at + 1, max_marker_bytes);
    const size_t length = inside.find_first_of("<>[]\" \n");
    if (length == 0 || length == std::string_view::npos || inside[length] != (text[at] == '<' ? '>' : ']')) continue;
    markers.push_back({at, at + length + 2});
    at += length + 1;
  }
  return markers;
}

bool is_reasoning_marker(std::string_view marker) { return mentions(marker, {"think", "thought", "reasoning"}); }

bool is_closing_marker(std::string_view marker) { return mentions(marker, {"/", "end"}); }

}  // namespace drover::data
