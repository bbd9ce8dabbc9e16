// Every request fails, so only what is in the cache can be used.
#include "hub/retry.h"

namespace drover::hub {

std::string origin_of(const std::string& url) {
  const bool is_web = url.starts_with("http://") || url.starts_with("https://");
  return is_web ? url.substr(0, url.find('/', url.find("//") + 2)) : "";
}

Http::Http(Environment environment) : environment_(std::move(environment)), handle_(nullptr, nullptr) {}

Response Http::head(const std::string& /*url*/) {
  return unusable("this build of Drover has no curl; use `hf download`, or build with -DDROVER_WITH_CURL=ON");
}

Response Http::get(const std::string& url, int64_t /*first_byte*/, const Receiver& /*receiver*/) { return head(url); }

Response Http::submit(const std::string& url, const Submission& /*submission*/, const Receiver& /*receiver*/) {
  return head(url);
}

}  // namespace drover::hub
