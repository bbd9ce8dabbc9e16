// One repository's part of the cache that is shared with the Python client: blobs/, refs/, snapshots/ and .no_exist/.
#pragma once

#include <optional>
#include <string>

#include "base/files.h"

namespace drover::hub {

bool is_hex(std::string_view text, size_t length);
inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

enum class RepositoryKind { model, dataset };

// Every name given to it must stay inside a folder. Refs and markers only save requests, so a cache that cannot take
// them is still read; other failures to write throw RunError.
class Cache {
 public:
  Cache(const fs::path& root, const std::string& repository, RepositoryKind kind);

  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  fs::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  fs::path listing(const std::string& commit) const { return folder_ / ".listings" / (commit + ".json"); }
  // What `hf download` keeps of a listing.
  fs::path tree(const std::string& commit) const { return folder_ / "trees" / (commit + ".json"); }
  fs::path lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }

  // The commit that `revision` last named, if it has a snapshot.
  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  void create_snapshot(const std::string& commit) const;
  bool holds(const std::string& commit, const std::string& name) const;
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;

  bool is_marked_missing(const std::string& commit, const std::string& name) const;
  void mark_missing(const std::string& commit, const std::string& name) const;

 private:
  fs::path folder_;
  fs::path locks_;
};

// A blob being downloaded. It holds the blob's lock, and the bytes so far outlive the process.
class PartialBlob {
 public:
  // Waits while another process holds the lock.
  PartialBlob(const Cache& cache, const std::string& etag, const std::string& label);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob();

  const fs::path& path() const { return path_; }
  int64_t size() const { return size_; }
  void append(std::string_view bytes);
  void clear();
  void finish();  // Makes it the blob.

 private:
  struct Descriptor {
    int number = -1;
    ~Descriptor();
  };

  fs::path blob_;
  fs::path path_;
  Descriptor lock_;
  Descriptor file_;
  bool is_locked_ = false;
  int64_t size_ = 0;
};

}  // namespace drover::hub
