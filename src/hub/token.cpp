#include "hub/token.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <fstream>

#include "base/words.h"
#include "hub/http.h"
#include "hub/variables.h"

namespace drover::hub {
namespace {

// The file has a [section] for each token, in which `hf_token` comes first.
std::optional<int64_t> recorded_expiry(const fs::path& stored_tokens, const std::string& secret) {
  std::ifstream file(stored_tokens);
  bool is_its_section = false;
  for (std::string line; std::getline(file, line);) {
    const size_t sign = line.find('=');
    if (line.starts_with('[')) is_its_section = false;
    if (sign == std::string::npos) continue;
    const std::string key = trimmed(line.substr(0, sign)), value = trimmed(line.substr(sign + 1));
    if (key == "hf_token") is_its_section = value == secret;
    if (key != "expires_at" || !is_its_section) continue;
    if (int64_t time = 0; std::from_chars(value.data(), value.data() + value.size(), time).ec == std::errc())
      return std::max<int64_t>(0, time);
  }
  return std::nullopt;
}

// The variable hides the file, so logging in alone would not help.
std::string replacement(const Token& token) {
  return token.file.empty() ? "Set HF_TOKEN to a new one, or unset it and run `hf auth login`"
                            : "Run `hf auth login` again";
}

}  // namespace

std::optional<int64_t> Token::seconds_left() const {
  return expires_at ? std::optional(*expires_at - std::time(nullptr)) : std::nullopt;
}

std::string Token::source() const { return file.empty() ? "HF_TOKEN" : file.string(); }

Token read_token() {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  Token token{trimmed(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}))};
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, home_folder() / "token");
  if (std::error_code unreadable; token.secret.empty() && fs::is_regular_file(file, unreadable)) {
    token = {trimmed(without_bom(read_file(file))), file};
  }
  if (!std::ranges::all_of(token.secret, [](unsigned char c) { return c > ' ' && c < 0x7F; })) {
    throw InputError({token.source()}, "the access token holds a space or an unprintable character",
                     "Copy the token again");
  }
  if (!token.secret.empty()) token.expires_at = recorded_expiry(file.parent_path() / "stored_tokens", token.secret);
  return token;
}

TokenFault invalid_token(const Token& token) {
  return {fmt::format("the access token in {} is not valid, and may have expired or been revoked", token.source()),
          replacement(token)};
}

std::optional<TokenFault> token_fault(const Token& token, const Response& refusal) {
  if (token.secret.empty() || refusal.status != 401 || !refusal.from_hub) return std::nullopt;
  // The message about a gated repository quotes its name, which may hold any word.
  const std::string said = refusal.header("x-error-code") == "GatedRepo" ? "" : refusal.header("x-error-message");
  const auto says = [&](const char* words) { return said.find(words) != std::string::npos; };
  if (token.seconds_left().value_or(1) <= 0 || says("expired")) {
    return TokenFault{fmt::format("the access token in {} has expired", token.source()), replacement(token)};
  }
  if (says("Invalid credentials") || says("Invalid username or password") || says("OAuth token"))
    return invalid_token(token);
  return std::nullopt;
}

}  // namespace drover::hub
