// Brings one file's bytes into the cache: resumed where they broke off, and checked against their etag.
#pragma once

#include <optional>

#include "hub/cache.h"
#include "hub/http.h"

namespace drover::hub {

struct RemoteFile {
  std::string url;
  std::string label;  // For messages.
  std::string etag;   // Safe as a file name.
  std::optional<int64_t> size;
};

// Does nothing if the cache has the blob. Returns the answer that stopped the download, if one did; throws RunError
// for bytes that are wrong twice, or cannot be written.
std::optional<Response> download(Http& http, const RemoteFile& file, const Cache& cache);

}  // namespace drover::hub
