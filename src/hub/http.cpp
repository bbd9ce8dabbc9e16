#include "hub/http.h"

#include <fmt/format.h>

#include <cctype>

namespace drover::hub {

std::string percent_encoded(std::string_view text, bool keep_slashes) {
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_kept =
        (byte < 0x80 && std::isalnum(byte) != 0) || c == '-' || c == '_' || c == '.' || (c == '/' && keep_slashes);
    encoded += is_kept ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

}  // namespace drover::hub
