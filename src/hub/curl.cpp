// The one file that calls libcurl.
#include "hub/http.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <cctype>
#include <exception>

#include "base/error.h"
#include "hub/retry.h"

namespace drover::hub {
namespace {

constexpr int max_redirects = 10;
constexpr long connect_timeout = 10;
constexpr size_t max_ignored_bytes = 1 << 20;  // Of a redirect's or an error's body.

struct Transfer {
  CURL* handle;
  const Http::Receiver* receiver;
  const Submission* submission;
  int64_t sent_bytes = 0;
  Response response;
  size_t ignored_bytes = 0;
  bool stopped = false;
  std::exception_ptr exception;  // It must not unwind through libcurl.
};

bool is_redirect(long status) { return status >= 300 && status < 400; }

void read_head(CURL* handle, Response& response) {
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
  for (curl_header* header = nullptr; (header = curl_easy_nextheader(handle, CURLH_HEADER, -1, header)) != nullptr;) {
    std::string name = header->name;
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    response.headers.emplace(name, header->value);
  }
}

size_t receive(char* bytes, size_t /*one*/, size_t count, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  try {
    if (transfer.response.status == 0) read_head(transfer.handle, transfer.response);
    if (transfer.receiver != nullptr && transfer.response.status / 100 == 2) {
      transfer.stopped = !(*transfer.receiver)(transfer.response, {bytes, count});
    } else {
      transfer.ignored_bytes += count;
      transfer.stopped = transfer.ignored_bytes > max_ignored_bytes;
    }
  } catch (...) {
    transfer.exception = std::current_exception();
    transfer.stopped = true;
  }
  return transfer.stopped ? CURL_WRITEFUNC_ERROR : count;
}

int64_t size_of(const Submission& submission) {
  return submission.file != nullptr ? submission.bytes : std::ssize(submission.text);
}

size_t supply(char* bytes, size_t /*one*/, size_t room, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const Submission& submission = *transfer.submission;
  const size_t count = std::min<size_t>(room, size_of(submission) - transfer.sent_bytes);
  try {
    if (submission.file != nullptr) {
      submission.file->read(submission.first_byte + transfer.sent_bytes, bytes, count);
    } else {
      submission.text.copy(bytes, count, transfer.sent_bytes);
    }
  } catch (...) {
    transfer.exception = std::current_exception();
    return CURL_READFUNC_ABORT;
  }
  transfer.sent_bytes += static_cast<int64_t>(count);
  return count;
}

void describe_failure(CURLcode code, Response& response) {
  response.reason = curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    response.failure = Response::Failure::final;
    response.reason += "; SSL_CERT_FILE names the certificates to trust";
  } else if (code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
             code == CURLE_COULDNT_CONNECT || (code == CURLE_OPERATION_TIMEDOUT && response.status == 0)) {
    response.failure = Response::Failure::unreachable;
  } else {
    response.failure = Response::Failure::interrupted;
  }
}

}  // namespace

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owned(text, curl_free);
    return std::string(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME), port = part(CURLUPART_PORT);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port);
}

Http::Http(Environment environment)
    : environment_(std::move(environment)), handle_(curl_easy_init(), curl_easy_cleanup) {
  if (!handle_) throw RunError("libcurl could not start.");
}

Response Http::head(const std::string& url) { return follow(url, 0, nullptr); }

Response Http::get(const std::string& url, int64_t first_byte, const Receiver& receiver) {
  return follow(url, first_byte, &receiver);
}

Response Http::submit(const std::string& url, const Submission& submission, const Receiver& receiver) {
  const bool is_downgrade = environment_.endpoint.starts_with("https:") && !origin_of(url).starts_with("https:");
  if (origin_of(url).empty() || is_downgrade) return unusable("an address that is invalid or not secure");
  return send(url, 0, &receiver, &submission);
}

// libcurl could follow redirects itself, but would drop the headers of the redirect, which describe the file.
Response Http::follow(std::string url, int64_t first_byte, const Receiver* receiver) {
  std::map<std::string, std::string> kept;
  for (int hop = 0; hop <= max_redirects; ++hop) {
    Response response = send(url, first_byte, receiver);
    for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
      if (response.headers.contains(name)) kept.emplace(name, response.headers[name]);
      if (kept.contains(name)) response.headers[name] = kept[name];
    }
    if (response.failure != Response::Failure::none || !is_redirect(response.status)) return response;

    char* location = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &location);
    const std::string next = location != nullptr ? location : "";
    const std::string next_origin = origin_of(next);
    const bool size_may_follow = !kept.contains("x-linked-size") && next_origin == origin_of(url);
    if (receiver == nullptr && kept.contains("x-linked-etag") && !size_may_follow) return response;
    if (next_origin.empty() || (origin_of(url).starts_with("https:") && !next_origin.starts_with("https:"))) {
      return unusable("a redirect to an address that is invalid or not secure");
    }
    url = next;
  }
  return unusable("too many redirects");
}

Response Http::send(const std::string& url, int64_t first_byte, const Receiver* receiver,
                    const Submission* submission) {
  CURL* handle = handle_.get();
  Transfer transfer{handle, receiver, submission};
  Response& response = transfer.response;
  response.from_hub = origin_of(url) == origin_of(environment_.endpoint);

  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(curl_slist_append(nullptr, "Accept-Encoding: identity"),
                                                             curl_slist_free_all);
  // While `hf auth login` writes the file, it is empty.
  if (Token current = read_token(); !current.secret.empty()) environment_.token = std::move(current);
  if (response.from_hub && !token().secret.empty()) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + token().secret).c_str());
  }
  if (first_byte > 0) curl_slist_append(headers.get(), fmt::format("Range: bytes={}-", first_byte).c_str());

  curl_easy_reset(handle);
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "drover");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, connect_timeout);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  if (!environment_.ca_file.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, environment_.ca_file.c_str());
  if (!environment_.ca_folder.empty()) curl_easy_setopt(handle, CURLOPT_CAPATH, environment_.ca_folder.c_str());
  if (receiver == nullptr) {
    curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT, environment_.metadata_timeout);
  } else {
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 1L << 19);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, environment_.download_timeout);
  }
  if (submission != nullptr) {
    constexpr long patience = 300;  // The Hub may think for long about a large commit.
    if (const std::string& type = submission->content_type; !type.empty()) {
      curl_slist_append(headers.get(), ("Content-Type: " + type).c_str());
      if (type.find("git-lfs") != std::string::npos) curl_slist_append(headers.get(), ("Accept: " + type).c_str());
    }
    curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, submission->method);
    curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(size_of(*submission)));
    curl_easy_setopt(handle, CURLOPT_READFUNCTION, supply);
    curl_easy_setopt(handle, CURLOPT_READDATA, &transfer);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, patience);
  }

  const CURLcode code = curl_easy_perform(handle);
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  if (code != CURLE_OK && !transfer.stopped) {
    describe_failure(code, response);
    return response;
  }
  read_head(handle, response);
  curl_off_t retry_after = 0;
  curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &retry_after);
  response.retry_after = seconds_until_rate_limit_ends(response).value_or(retry_after);
  response.reason = fmt::format("HTTP status {}", response.status);
  return response;
}

}  // namespace drover::hub
