// HTTP requests to the Hub and to the hosts that it redirects to. Only the Hub's own origin gets the token.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "hub/environment.h"

namespace drover::hub {

// "https://host:port", without a default port; empty unless `url` is a valid HTTP or HTTPS address.
std::string origin_of(const std::string& url);
std::string percent_encoded(std::string_view text, bool keep_slashes);

struct Response {
  enum class Failure {
    none,
    unreachable,  // No connection was made, or no answer began in time.
    interrupted,  // It broke or stalled.
    final,        // Trying again cannot help.
  };

  Failure failure = Failure::none;
  std::string reason;  // Of the failure, or else the status. Never holds an address, which may be signed.
  long status = 0;
  std::map<std::string, std::string> headers;  // By lower-case name.
  int64_t retry_after = 0;                     // The seconds that the server asks to be left alone.
  bool from_hub = true;                        // False after a redirect to another origin.

  std::string header(const std::string& name) const;  // Empty if absent.
};

// A request that carries a text, or else a stretch of a file.
struct Submission {
  const char* method = "POST";
  std::string content_type;
  std::string text;
  const RandomAccessFile* file = nullptr;
  int64_t first_byte = 0;
  int64_t bytes = 0;
};

class Http {
 public:
  // Gets each piece of a successful answer's body, and returns whether to go on. May throw.
  using Receiver = std::function<bool(const Response&, std::string_view bytes)>;

  explicit Http(Environment environment);

  // That of the last request. It is read anew for each, since a run may outlast a token.
  const Token& token() const { return environment_.token; }

  // Follows redirects until the file's etag is known, and keeps the X-Repo-Commit and X-Linked-* headers of each.
  Response head(const std::string& url);
  Response get(const std::string& url, int64_t first_byte, const Receiver& receiver);
  // Follows no redirect.
  Response submit(const std::string& url, const Submission& submission, const Receiver& receiver);

 private:
  Response follow(std::string url, int64_t first_byte, const Receiver* receiver);
  Response send(const std::string& url, int64_t first_byte, const Receiver* receiver,
                const Submission* submission = nullptr);

  Environment environment_;
  std::unique_ptr<void, void (*)(void*)> handle_;  // One for all requests, so that connections are reused.
};

}  // namespace drover::hub
