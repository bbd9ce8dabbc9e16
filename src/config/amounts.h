// Amounts that are written with a unit. Units ignore case.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace drover::config {

// 6GiB and 6G are powers of 1024, and 6GB of 1000. A number alone is bytes, from a mebibyte up: below that it can only
// have lost its unit.
std::optional<int64_t> parse_bytes(std::string_view text);
// 90s, 180min, 7h, 2d, or several of them, as in 1h30min.
std::optional<double> parse_seconds(std::string_view text);

// Exact: parsing gives the amount again.
std::string spell_bytes(int64_t bytes);
std::string spell_seconds(double seconds);

}  // namespace drover::config
