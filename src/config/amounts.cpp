#include "config/amounts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "config/table.h"

namespace drover::config {
namespace {

struct Unit {
  std::string_view name;
  std::string_view other_spellings;
  double size;
};

constexpr double kibi = 1024;
constexpr double mebi = kibi * kibi;
constexpr double largest_amount = 1e18;

// Larger units come first, so that spelling prefers them.
constexpr auto byte_units = std::to_array<Unit>({{"TiB", "t ti", mebi* mebi},
                                                 {"GiB", "g gi", mebi* kibi},
                                                 {"MiB", "m mi", mebi},
                                                 {"TB", "", 1e12},
                                                 {"GB", "", 1e9},
                                                 {"MB", "", 1e6},
                                                 {"KiB", "k ki", kibi},
                                                 {"KB", "", 1e3},
                                                 {"B", "bytes", 1}});
constexpr auto time_units = std::to_array<Unit>({{"d", "day days", 86400},
                                                 {"h", "hr hrs hour hours", 3600},
                                                 {"min", "m mins minute minutes", 60},
                                                 {"s", "sec secs second seconds", 1},
                                                 {"ms", "", 1e-3}});

// The sum of one or more numbers, each with its unit.
std::optional<double> parse_amount(std::string_view written, std::span<const Unit> units) {
  const std::string text = lower_case(written);
  size_t next = 0;
  const auto take = [&](const char* characters) {
    const size_t start = std::min(text.find_first_not_of(' ', next), text.size());
    next = std::min(text.find_first_not_of(characters, start), text.size());
    return text.substr(start, next - start);
  };
  double total = 0;
  while (next < text.size()) {
    const std::optional<double> number = parse_number(take("0123456789._"));
    const std::string name = take("abcdefghijklmnopqrstuvwxyz");
    const auto unit = std::ranges::find_if(units, [&](const Unit& known) {
      return name == lower_case(known.name) || std::ranges::count(split(known.other_spellings), name) > 0;
    });
    if (!number || unit == units.end()) return std::nullopt;
    total += *number * unit->size;
  }
  return total > 0 && total <= largest_amount ? std::optional(total) : std::nullopt;
}

std::optional<std::string> spell_in_whole_units(double amount, std::span<const Unit> units) {
  for (const Unit& unit : units) {
    if (std::fmod(amount, unit.size) == 0) return fmt::format("{:.0f}{}", amount / unit.size, unit.name);
  }
  return std::nullopt;
}

}  // namespace

std::optional<int64_t> parse_bytes(std::string_view text) {
  std::optional<double> bytes = parse_number(text);
  if (!bytes || *bytes < mebi || *bytes > largest_amount) bytes = parse_amount(text, byte_units);
  return bytes ? std::optional(static_cast<int64_t>(std::ceil(*bytes))) : std::nullopt;
}

std::optional<double> parse_seconds(std::string_view text) {
  const std::optional<double> seconds = parse_amount(text, time_units);
  return seconds ? std::optional(std::max(1.0, std::round(*seconds * 1000)) / 1000) : std::nullopt;
}

std::string spell_bytes(int64_t bytes) { return spell_in_whole_units(static_cast<double>(bytes), byte_units).value(); }

std::string spell_seconds(double seconds) {
  return spell_in_whole_units(seconds, time_units).value_or(fmt::format("{:.3f}s", seconds));
}

}  // namespace drover::config
