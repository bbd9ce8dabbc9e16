// Quotes the user's text in messages.
#include "config/findings.h"

#include <algorithm>
#include <cctype>

namespace drover::config {
namespace {

// Hub tokens and Weights & Biases keys both hold a longer run of letters and digits than any setting does.
size_t start_of_secret(std::string_view text) {
  constexpr size_t secret_length = 24;
  size_t run = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    run = std::isalnum(static_cast<unsigned char>(text[i])) != 0 ? run + 1 : 0;
    if (run == secret_length) return i + 1 - run;
  }
  return text.size();
}

}  // namespace

std::string shown(std::string_view text) {
  constexpr size_t max_length = 80;
  size_t length = std::min({start_of_secret(text), text.find_first_of("\n\r\x1b"), max_length});
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;
  return "`" + std::string(text.substr(0, length)) + (length < text.size() ? "...`" : "`");
}

}  // namespace drover::config
