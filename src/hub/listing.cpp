#include "hub/listing.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "hub/cache.h"
#include "hub/retry.h"

namespace drover::hub {
namespace {

constexpr size_t max_page_bytes = size_t{64} << 20;
constexpr size_t max_pages = 10'000;

// A hash becomes a key of the sample cache, so nothing else may pass for one.
ListedFile listed_file(std::string name, int64_t bytes, const std::string& hash) {
  constexpr size_t shortest_hash = 32;
  const bool is_real = hash.size() >= shortest_hash && is_hex(hash, hash.size());
  return {std::move(name), bytes, is_real ? hash : "", hash.find('*') != std::string::npos};
}

// Returns whether `text` is a listing. Names become paths, so one that leaves the folder spoils it.
bool add_entries(const std::string& text, std::vector<ListedFile>& files) {
  const Json entries = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!entries.is_array()) return false;
  try {
    for (const Json& entry : entries) {
      if (entry.at("type") != "file") continue;
      const Json& content = entry.contains("lfs") && entry["lfs"].is_object() ? entry["lfs"] : entry;
      files.push_back(listed_file(entry.at("path"), entry.value("size", int64_t{0}), content.value("oid", "")));
      if (!stays_inside_folder(files.back().name)) return false;
    }
  } catch (const Json::exception&) {
    return false;
  }
  return true;
}

// The target of `Link: <URL>; rel="next"`, or empty.
std::string next_page(const Response& response, const std::string& url) {
  const std::string links = response.header("link");
  const size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
  const size_t begin = relation == std::string::npos ? relation : links.rfind('<', relation);
  if (begin == std::string::npos) return "";
  const std::string next = links.substr(begin + 1, links.find('>', begin) - begin - 1);
  return next.starts_with('/') ? origin_of(url) + next : next;
}

Response request_page(Http& http, const std::string& url, std::string& body) {
  for (Retry retry(true);;) {
    body.clear();
    Response response = http.get(url, 0, [&](const Response&, std::string_view bytes) {
      body += bytes;
      return body.size() <= max_page_bytes;
    });
    if (!retry.waits_after(response)) return response;
  }
}

}  // namespace

std::optional<Response> request_listing(Http& http, std::string url, std::vector<ListedFile>& files) {
  const std::string origin = origin_of(url);
  std::set<std::string> seen;
  for (std::string body; !url.empty();) {
    if (origin_of(url) != origin) return unusable("its listing goes on at another server");
    if (!seen.insert(url).second || seen.size() > max_pages) return unusable("its listing does not end");
    Response response = request_page(http, url, body);
    if (response.failure != Response::Failure::none || response.status != 200) return response;
    if (!add_entries(body, files)) return unusable("its listing is malformed, or names a file outside the repository");
    url = next_page(response, url);
  }
  std::ranges::sort(files, {}, &ListedFile::name);
  const auto repeats = std::ranges::unique(files, {}, &ListedFile::name);
  files.erase(repeats.begin(), repeats.end());
  return std::nullopt;
}

std::optional<std::vector<ListedFile>> read_stored_listing(const fs::path& path) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return std::nullopt;
  std::vector<ListedFile> files;
  return add_entries(read_file(path), files) ? std::optional(files) : std::nullopt;
}

void store_listing(const std::vector<ListedFile>& files, const fs::path& path) {
  Json entries = Json::array();
  for (const ListedFile& file : files) {
    entries.push_back({{"type", "file"}, {"path", file.name}, {"size", file.bytes}, {"oid", file.hash}});
  }
  try {
    write_file(path, entries.dump());
  } catch (const RunError&) {
    return;
  }
}

std::optional<std::vector<ListedFile>> read_stored_tree(const fs::path& path) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return std::nullopt;
  std::vector<ListedFile> files;
  try {
    const Json tree = Json::parse(read_file(path));
    if (tree.at("format_version") != 1) return std::nullopt;
    for (const auto& [name, entry] : tree.at("files").items()) {
      if (!stays_inside_folder(name)) return std::nullopt;
      files.push_back(listed_file(name, entry.at("size"), entry.value("lfs_sha256", entry.value("blob_id", ""))));
    }
  } catch (const Json::exception&) {
    return std::nullopt;
  }
  std::ranges::sort(files, {}, &ListedFile::name);
  return files;
}

std::vector<ListedFile> list_snapshot(const fs::path& folder) {
  std::vector<ListedFile> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, ignored)) {
    if (!entry.is_regular_file(ignored)) continue;
    // A blob is named by its hash.
    files.push_back(listed_file(entry.path().lexically_relative(folder), static_cast<int64_t>(entry.file_size()),
                                fs::read_symlink(entry, ignored).filename()));
  }
  std::ranges::sort(files, {}, &ListedFile::name);
  return files;
}

}  // namespace drover::hub
