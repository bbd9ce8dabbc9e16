// When to send a request again, and how long to wait first.
#pragma once

#include <optional>

#include "hub/http.h"

namespace drover::hub {

constexpr int max_wait = 600;  // Seconds. The Hub counts requests over five minutes.

// A failure that no retry can mend.
inline Response unusable(std::string reason) { return {Response::Failure::final, std::move(reason)}; }

// Whether the answer says nothing about the file itself: a broken connection, a busy or failing server.
bool is_outage(const Response& response);

// From the `RateLimit` header of a 429, such as `"api";r=0;t=55`. Unset unless it names a limit that is used up.
std::optional<int64_t> seconds_until_rate_limit_ends(const Response& response);

class Retry {
 public:
  // A host that has not answered before is given up quickly: more likely than not, there is no network.
  explicit Retry(bool host_has_answered) : host_has_answered_(host_has_answered) {}

  // Sleeps and returns true if `response` is an outage that is worth another try.
  bool waits_after(const Response& response);
  void start_over() { failures_ = 0; }

 private:
  bool host_has_answered_;
  int failures_ = 0;
};

}  // namespace drover::hub
