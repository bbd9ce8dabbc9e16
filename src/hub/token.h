// The user's access token, and what to say when the Hub no longer takes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"

namespace drover::hub {

struct Response;

struct Token {
  std::string secret;  // Empty if there is none.
  fs::path file;       // Empty if it came from a variable.
  // In seconds since 1970. `hf auth login` records it for a token that it got through the browser.
  std::optional<int64_t> expires_at;

  std::optional<int64_t> seconds_left() const;
  std::string source() const;  // For messages.
};

// From the variables or the token file, as they are now. Throws InputError for a malformed one.
Token read_token();

struct TokenFault {
  std::string problem;
  std::string remedy;
};

// Set if `refusal` is about the token itself, and not about what was asked for.
std::optional<TokenFault> token_fault(const Token& token, const Response& refusal);
TokenFault invalid_token(const Token& token);

}  // namespace drover::hub
