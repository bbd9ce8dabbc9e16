// Files that are written in place, and what makes writes last. Failures throw RunError.
#pragma once

#include "base/files.h"

namespace drover {

// Reads and writes at any offset, from any thread.
class WritableFile {
 public:
  enum class Start { empty, as_it_is };

  // `empty` also creates the file.
  explicit WritableFile(fs::path path, Start start = Start::empty);
  // A file in `folder` that has no name, so that it goes with the process however that ends.
  static WritableFile nameless_in(const fs::path& folder);
  WritableFile(WritableFile&& other) noexcept;
  ~WritableFile();

  // Grows the file with zeros, and where the file system can, claims their space now.
  void reserve(uint64_t bytes) const;
  void write(uint64_t offset, const void* data, size_t size) const;
  void read(uint64_t offset, void* data, size_t size) const;
  void sync() const;
  // Waits for other processes' locks on these bytes. Does nothing on a file system without locks.
  void lock(uint64_t offset, uint64_t bytes) const;
  void unlock() const;

 private:
  WritableFile(fs::path path, int descriptor);

  fs::path path_;
  int descriptor_;
};

// Makes the names in `folder` last through a power cut.
void sync_folder(const fs::path& folder);
// Unlike fs::copy_file, it syncs, and leaves the copy writable.
void copy_file_whole(const fs::path& from, const fs::path& to);

// `path`, or the closest folder above it that exists.
fs::path nearest_existing(const fs::path& path);

struct Disk {
  uint64_t id = 0;  // Equal for folders that share their space.
  int64_t free_bytes = 0;
  bool is_memory = false;  // Such as tmpfs.
};

// The folder need not exist yet.
Disk disk_of(const fs::path& folder);

}  // namespace drover
