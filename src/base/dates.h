// Moments on the local calendar.
#pragma once

#include <ctime>
#include <optional>
#include <string>

namespace drover {

std::tm local_time_now();

std::string format_date(const std::tm& moment);  // 2025-03-01 14:05:00
// Reads that form, or the day alone.
std::optional<std::tm> parse_date(const std::string& text);

}  // namespace drover
