// A file into which several ranks write, perhaps from several hosts.
#pragma once

#include <vector>

#include "base/digest.h"
#include "base/disk.h"

namespace drover::checkpoint {

// Runs of bytes at even distances in a file, which are neighbours in memory.
struct Extent {
  uint64_t offset = 0;
  uint64_t run_bytes = 0;
  uint64_t runs = 1;
  uint64_t stride = 0;
};

// An NFS client writes whole pages, and would undo another host's bytes in the same page. So a write locks its pages.
class SharedFile {
 public:
  // With `is_shared` false it is a plain file of one writer.
  SharedFile(const fs::path& path, WritableFile::Start start, bool is_shared);

  const WritableFile& file() const { return file_; }
  void write(const Extent& extent, const void* data);
  // Once all writers have synced. Throws RunError unless the file holds what this one wrote.
  void verify();

 private:
  fs::path path_;
  WritableFile file_;
  bool is_shared_;
  std::vector<Extent> written_;
  Digest meant_;
};

}  // namespace drover::checkpoint
