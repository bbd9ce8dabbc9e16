// The files of one commit of a Hub repository, asked for by name and kept in the cache.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "hub/cache.h"
#include "hub/http.h"
#include "hub/listing.h"

namespace drover::hub {

// Steps of letters, digits and `extra`, apart by single slashes, none starting with a dot.
bool is_plain_path(std::string_view text, std::string_view extra);
bool is_repository_id(std::string_view text);
inline bool is_revision(std::string_view text) { return is_plain_path(text, "._-+=,@#"); }

// Methods throw InputError when the Hub refuses, and RunError when it is out of reach.
class Repository {
 public:
  // `id` and `revision` must be well formed; `place` is where the user wrote the id.
  Repository(RepositoryKind kind, std::string id, std::string revision, Place place, const Environment& environment);

  // Settles the commit, once, and must come first. Some servers only tell it for a file that exists, so `likely_files`
  // are tried in turn. Where the Hub does not answer, the cache's commit is taken, and the cache alone is used.
  void pin(std::vector<std::string> likely_files);
  const std::string& commit() const { return commit_; }
  fs::path folder() const { return cache_.snapshot(commit_); }

  // Every file of the commit, by name. With the cache alone and no listing there, its files, and a warning.
  std::vector<ListedFile> list();
  // Whether the file is now in folder(). With the cache alone, a file that it lacks counts as absent.
  bool fetch(const std::string& name);
  // Whether the repository has the file. Downloads nothing.
  bool has(const std::string& name);
  // Call it when none of `names` was there and one is needed. With the cache alone it throws: the Hub may have it.
  void report_absent(const std::vector<std::string>& names) const;

 private:
  std::string url(const std::string& revision, const std::string& name) const;
  std::string listing_url(const std::string& revision) const;
  std::vector<ListedFile> list_downloads() const;
  const char* noun() const { return kind_ == RepositoryKind::model ? "model" : "dataset"; }
  Response ask(const std::string& revision, const std::string& name, bool patiently);
  std::optional<Response> describe(const std::string& name);
  void use_cache_alone(const Response& refusal);
  [[noreturn]] void fail(const Response& refusal, const std::string& name) const;

  RepositoryKind kind_;
  std::string id_;
  std::string revision_;
  Place place_;
  Environment environment_;
  Cache cache_;
  Http http_;
  std::string commit_;
  bool hub_has_answered_ = false;
  std::optional<Response> refusal_;  // Why the cache alone is used.
};

}  // namespace drover::hub
