#include "config/split.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "config/table.h"

namespace drover::config {
namespace {

bool parse_bound(std::string text, std::optional<SliceBound>& bound) {
  std::erase(text, '_');
  if (text.empty()) return true;
  bound.emplace(0, text.ends_with('%'));
  const char* end = text.data() + text.size() - (bound->is_percent ? 1 : 0);
  const auto [stop, failure] = std::from_chars(text.data(), end, bound->value);
  return failure == std::errc() && stop == end && (!bound->is_percent || (bound->value >= -100 && bound->value <= 100));
}

std::optional<SplitPart> parse_part(const std::string& text) {
  SplitPart part{text.substr(0, text.find('['))};
  const auto is_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-'; };
  if (part.name.empty() || !std::ranges::all_of(part.name, is_name)) return std::nullopt;
  if (part.name == text) return part;
  if (!text.ends_with(']')) return std::nullopt;
  const std::vector<std::string> bounds =
      split(std::string_view(text).substr(part.name.size() + 1, text.size() - part.name.size() - 2), ':');
  if (bounds.size() != 2 || !parse_bound(bounds[0], part.from) || !parse_bound(bounds[1], part.to)) return std::nullopt;
  // `datasets` would read the 10 of [10:20%] as a percentage.
  if (part.from && part.to && (part.from->is_percent || part.to->is_percent)) {
    if (std::max(std::abs(part.from->value), std::abs(part.to->value)) > 100) return std::nullopt;
    part.from->is_percent = part.to->is_percent = true;
  }
  return part;
}

}  // namespace

int64_t SliceBound::index(int64_t count) const {
  // Halves round to even, as in Python.
  const int64_t records =
      is_percent ? std::llrint(static_cast<double>(value) * static_cast<double>(count) / 100) : value;
  return records < 0 ? std::max<int64_t>(0, count + records) : records;
}

std::optional<std::vector<SplitPart>> parse_split(std::string_view text) {
  std::string compact(text);
  std::erase(compact, ' ');
  std::vector<SplitPart> parts;
  for (const std::string& written : split(compact, '+')) {
    const std::optional<SplitPart> part = parse_part(written);
    if (!part) return std::nullopt;
    parts.push_back(*part);
  }
  return parts.empty() ? std::nullopt : std::optional(parts);
}

}  // namespace drover::config
