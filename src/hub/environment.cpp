// Reads HF_* and the certificate variables.
#include "hub/environment.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "hub/http.h"
#include "hub/variables.h"

namespace drover::hub {
namespace {

long seconds_variable(const char* name, long otherwise) {
  constexpr long one_day = 86400;  // libcurl refuses much larger values.
  const long seconds = std::strtol(variable({name}).c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, one_day) : otherwise;
}

}  // namespace

Environment read_environment() {
  Environment environment;
  environment.endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  environment.endpoint.erase(environment.endpoint.find_last_not_of('/') + 1);
  if (origin_of(environment.endpoint).empty()) {
    throw InputError({"HF_ENDPOINT"}, "is not a web address", "Start it with https://, or unset it");
  }
  environment.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home_folder() / "hub");
  environment.token = read_token();
  environment.offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE");
  environment.metadata_timeout = seconds_variable("HF_HUB_ETAG_TIMEOUT", environment.metadata_timeout);
  environment.download_timeout = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT", environment.download_timeout);
  environment.ca_file = variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "DROVER_CA_FILE"});
  environment.ca_folder = variable({"SSL_CERT_DIR"});
  return environment;
}

}  // namespace drover::hub
