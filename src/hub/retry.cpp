// Doubling waits, or the wait that the server asks for.
#include "hub/retry.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/log.h"
#include "base/words.h"

namespace drover::hub {
namespace {

constexpr int max_retries = 5;
constexpr int max_retries_of_first_request = 2;
constexpr double first_wait = 0.25;
constexpr double max_wait = 300;

}  // namespace

bool is_outage(const Response& response) {
  return response.failure != Response::Failure::none || response.status == 408 || response.status == 429 ||
         response.status >= 500;
}

bool Retry::waits_after(const Response& response) {
  if (!is_outage(response) || response.failure == Response::Failure::final) return false;
  if (failures_ == (host_has_answered_ ? max_retries : max_retries_of_first_request)) return false;
  if (response.failure == Response::Failure::unreachable && !host_has_answered_) return false;
  const double seconds = std::max(first_wait * (1 << failures_), static_cast<double>(response.retry_after));
  if (seconds > max_wait) return false;
  ++failures_;
  if (seconds >= 1) {
    log_info(
        fmt::format("A request to the Hub failed ({}); trying again in {}", response.reason, format_duration(seconds)));
  }
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return true;
}

}  // namespace drover::hub
