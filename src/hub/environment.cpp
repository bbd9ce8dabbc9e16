// Reads HF_* and the certificate variables.
#include "hub/environment.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/error.h"
#include "hub/http.h"

namespace drover::hub {
namespace {

// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != 0) return value;
  }
  return otherwise;
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  return with_home_expanded(variable(names, otherwise.string()));
}

bool is_on(const char* name) {
  std::string value = variable({name});
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

long seconds_variable(const char* name, long otherwise) {
  constexpr long one_day = 86400;  // libcurl refuses much larger values.
  const long seconds = std::strtol(variable({name}).c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, one_day) : otherwise;
}

std::string read_token(const fs::path& home) {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  Place source{"HF_TOKEN"};
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  if (std::error_code unreadable; token.empty() && fs::is_regular_file(file, unreadable)) {
    source.file = file.string();
    token = without_bom(read_file(file));
  }
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  if (!std::ranges::all_of(token, [](unsigned char c) { return c > ' ' && c < 0x7F; })) {
    throw InputError(source, "the access token holds a space or an unprintable character", "Copy the token again");
  }
  return token;
}

}  // namespace

Environment read_environment() {
  const fs::path home = path_variable({"HF_HOME"}, user_cache_dir() / "huggingface");
  Environment environment;
  environment.endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  environment.endpoint.erase(environment.endpoint.find_last_not_of('/') + 1);
  if (origin_of(environment.endpoint).empty()) {
    throw InputError({"HF_ENDPOINT"}, "is not a web address", "Start it with https://, or unset it");
  }
  environment.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  environment.token = read_token(home);
  environment.offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE");
  environment.metadata_timeout = seconds_variable("HF_HUB_ETAG_TIMEOUT", environment.metadata_timeout);
  environment.download_timeout = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT", environment.download_timeout);
  environment.ca_file = variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "DROVER_CA_FILE"});
  environment.ca_folder = variable({"SSL_CERT_DIR"});
  return environment;
}

}  // namespace drover::hub
