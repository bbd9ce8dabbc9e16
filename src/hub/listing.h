// The files of a repository, from the Hub's paged listing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hub/http.h"

namespace drover::hub {

struct ListedFile {
  std::string name;  // Stays inside the repository's folder.
  int64_t bytes = 0;
  std::string hash;        // Of its content; empty if the server gives none.
  bool is_masked = false;  // The Hub shows asterisks for the hash to those who may not read the file.
};

// Follows the pages from `url`, and fills `files`, by name. Returns the answer that stopped it, if one did.
std::optional<Response> request_listing(Http& http, std::string url, std::vector<ListedFile>& files);

// A stored listing only saves requests: one that is absent or damaged is unset, and a failure to write is ignored.
std::optional<std::vector<ListedFile>> read_stored_listing(const fs::path& path);
void store_listing(const std::vector<ListedFile>& files, const fs::path& path);
// The same from the file in which the Python client keeps one.
std::optional<std::vector<ListedFile>> read_stored_tree(const fs::path& path);

// What has been downloaded into a snapshot, by name. The repository may have more.
std::vector<ListedFile> list_snapshot(const fs::path& folder);

}  // namespace drover::hub
