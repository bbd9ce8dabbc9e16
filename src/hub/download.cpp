// The loop of requests that completes a partial blob.
#include "hub/download.h"

#include <fmt/format.h>

#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/words.h"
#include "hub/retry.h"

namespace drover::hub {
namespace {

constexpr int64_t announced_size = 10 << 20;
constexpr double progress_line_interval = 10;

bool is_cached(const RemoteFile& file, const Cache& cache) {
  std::error_code absent;
  const auto size = static_cast<int64_t>(fs::file_size(cache.blob(file.etag), absent));
  return !absent && size == file.size.value_or(size);
}

// The etag is the SHA-256 of a large file, and git's blob SHA-1 of a small one.
bool is_intact(const PartialBlob& partial, const RemoteFile& file) {
  if (partial.size() != file.size.value_or(partial.size())) return false;
  if (is_hex(file.etag, 64)) return Digest().add_file(partial.path()).hex() == file.etag;
  if (is_hex(file.etag, 40)) {
    const std::string header = fmt::format("blob {}{}", partial.size(), '\0');
    return Digest(Digest::Kind::sha1).add(header).add_file(partial.path()).hex() == file.etag;
  }
  log_note(fmt::format("the server gives no checksum for {}, so its content is not verified", file.label));
  return true;
}

Response receive_rest(Http& http, const RemoteFile& file, PartialBlob& partial) {
  const int64_t first_byte = partial.size();
  const int64_t total = file.size.value_or(0);
  Progress progress(file.label, total, progress_line_interval, first_byte);
  bool has_begun = false;
  return http.get(file.url, first_byte, [&](const Response& response, std::string_view bytes) {
    if (!std::exchange(has_begun, true)) {
      const std::string range = response.header("content-range");
      const bool continues = response.status == 206 && range.starts_with(fmt::format("bytes {}-", first_byte));
      if (!continues) partial.clear();
    }
    partial.append(bytes);
    if (!file.size) return true;
    progress.update(partial.size(), fmt::format("{} of {}", format_bytes(partial.size()), format_bytes(total)));
    return partial.size() <= total;
  });
}

std::optional<Response> complete(Http& http, const RemoteFile& file, PartialBlob& partial) {
  Retry retry(true);
  int64_t furthest = partial.size();
  while (!file.size || partial.size() < *file.size) {
    Response response = receive_rest(http, file, partial);
    if (partial.size() > furthest) {
      furthest = partial.size();
      retry.start_over();
    }
    if (response.failure == Response::Failure::none && response.status / 100 == 2) {
      if (partial.size() >= file.size.value_or(0)) break;
      response = {Response::Failure::interrupted, "the answer ended early"};
    } else if (response.status == 416 && partial.size() > 0) {
      break;  // The server has no more. The checksum tells whether that is all.
    }
    if (!retry.waits_after(response)) return response;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Response> download(Http& http, const RemoteFile& file, const Cache& cache) {
  if (is_cached(file, cache)) return std::nullopt;
  PartialBlob partial(cache, file.etag, file.label);
  if (is_cached(file, cache)) return std::nullopt;  // The process that held the lock has finished it.
  if (file.size >= announced_size) {
    log_info(fmt::format("Downloading {} ({}{})", file.label, format_bytes(*file.size),
                         partial.size() > 0 ? ", resuming at " + format_bytes(partial.size()) : ""));
  }
  // The second pass starts from nothing, in case the bytes from an earlier process were the bad ones.
  for (int pass = 0; pass < 2; ++pass) {
    if (auto refusal = complete(http, file, partial)) return refusal;
    if (is_intact(partial, file)) {
      partial.finish();
      return std::nullopt;
    }
    partial.clear();
  }
  throw RunError(fmt::format(
      "{} was downloaded twice and does not match its checksum. Check HF_ENDPOINT and any proxy, and try again.",
      file.label));
}

}  // namespace drover::hub
