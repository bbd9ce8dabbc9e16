// Doubling waits, or the wait that the server asks for.
#include "hub/retry.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <regex>
#include <thread>

#include "base/log.h"
#include "base/words.h"

namespace drover::hub {
namespace {

constexpr int max_retries = 5;
constexpr int max_retries_of_first_request = 2;
constexpr double first_wait = 0.25;

}  // namespace

bool is_outage(const Response& response) {
  return response.failure != Response::Failure::none || response.status == 408 || response.status == 429 ||
         response.status >= 500;
}

std::optional<int64_t> seconds_until_rate_limit_ends(const Response& response) {
  if (response.status != 429) return std::nullopt;
  static const std::regex spent_limit(R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9}))");
  constexpr size_t longest_header = 1024;
  const std::string limits = response.header("ratelimit").substr(0, longest_header);
  std::optional<int64_t> seconds;
  for (std::sregex_iterator limit(limits.begin(), limits.end(), spent_limit), end; limit != end; ++limit) {
    // The header's seconds are rounded down.
    seconds = std::max<int64_t>(seconds.value_or(0), std::stoll(limit->str(1)) + 1);
  }
  return seconds;
}

bool Retry::waits_after(const Response& response) {
  const bool is_rate_limit = response.status == 429;
  host_has_answered_ = host_has_answered_ || is_rate_limit;
  if (!is_outage(response) || response.failure == Response::Failure::final) return false;
  if (failures_ == (host_has_answered_ ? max_retries : max_retries_of_first_request)) return false;
  if (response.failure == Response::Failure::unreachable && !host_has_answered_) return false;
  const double seconds = std::max(first_wait * (1 << failures_), static_cast<double>(response.retry_after));
  if (seconds > max_wait) return false;
  ++failures_;
  if (seconds >= 1) {
    log_info(fmt::format("{} ({}); trying again in {}",
                         is_rate_limit ? "The Hub's rate limit is reached" : "A request to the Hub failed",
                         response.reason, format_duration(seconds)));
  }
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return true;
}

}  // namespace drover::hub
