// Reading and writing whole files, with errors that name the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace drover {

namespace fs = std::filesystem;

// Throws InputError if the file cannot be read.
std::string read_file(const fs::path& path);

// `text` without a leading UTF-8 byte order mark.
std::string_view without_bom(std::string_view text);

// `path` with the user's home folder in place of a leading `~`, as a shell would give it.
std::string with_home_expanded(const std::string& path);

// $XDG_CACHE_HOME, or ~/.cache.
fs::path user_cache_dir();

// Whether `name`, which came from a file or a server, stays inside the folder that it is joined to.
bool stays_inside_folder(std::string_view name);

// The failure of a write, for the errno `cause`.
RunError unwritable(const fs::path& path, int cause);

// Creates `folder` and those above it, if they are missing. Throws RunError.
void make_folders(const fs::path& folder);

// A file that is written under another name and appears whole, or not at all. Failures throw RunError.
class AtomicFile {
 public:
  explicit AtomicFile(fs::path path);  // Creates missing parent folders.
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();  // Without commit(), removes what was written.

  void write(const void* data, size_t size);
  void write(std::string_view text) { write(text.data(), text.size()); }
  void commit();  // Syncs and renames.

 private:
  fs::path path_;
  fs::path temporary_;
  int descriptor_ = -1;
};

void write_file(const fs::path& path, std::string_view content);

// A file read in pieces at any offset, for files too large to hold or to keep mapped. Failures throw InputError.
class RandomAccessFile {
 public:
  explicit RandomAccessFile(fs::path path);
  RandomAccessFile(const RandomAccessFile&) = delete;
  RandomAccessFile& operator=(const RandomAccessFile&) = delete;
  ~RandomAccessFile();

  const fs::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  void read(uint64_t offset, void* data, size_t size) const;
  void for_each_block(const std::function<void(std::string_view)>& visit) const;

 private:
  fs::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

}  // namespace drover
