#include "base/dates.h"

#include <array>

namespace drover {
namespace {

constexpr const char* date_form = "%Y-%m-%d %H:%M:%S";

}  // namespace

std::tm local_time_now() {
  const std::time_t clock = std::time(nullptr);
  std::tm now{};
  ::localtime_r(&clock, &now);
  return now;
}

std::string format_date(const std::tm& moment) {
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), date_form, &moment)};
}

std::optional<std::tm> parse_date(const std::string& text) {
  const std::string full = text.find(':') == std::string::npos ? text + " 00:00:00" : text;
  std::tm moment{};
  if (::strptime(full.c_str(), date_form, &moment) == nullptr) return std::nullopt;
  ::timegm(&moment);  // Fills in the weekday, and turns 30 February into March.
  return format_date(moment) == full ? std::optional(moment) : std::nullopt;
}

}  // namespace drover
