// A file that is read through memory.
#pragma once

#include <span>

#include "base/files.h"

namespace drover {

// Mapped pages count as resident memory, so it gives them back as it is read. One thread uses it at a time.
class MappedFile {
 public:
  static constexpr int64_t most_resident = int64_t{16} << 20;

  explicit MappedFile(const fs::path& path);  // Throws InputError.
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  uint64_t size() const { return size_; }

  // Valid as long as the file is mapped. The range must lie within it, and `offset` be aligned for the type.
  // Throws RunError if the file has been cut short, since reading would then kill the process.
  template <typename Value>
  std::span<const Value> view(uint64_t offset, uint64_t count) const {
    note_use(offset, count * sizeof(Value));
    return {reinterpret_cast<const Value*>(data_ + offset), count};
  }

 private:
  void note_use(uint64_t offset, uint64_t bytes) const;

  fs::path path_;
  int descriptor_ = -1;
  char* data_ = nullptr;
  uint64_t size_ = 0;
  mutable uint64_t last_block_ = 0;
  mutable uint64_t blocks_used_ = 0;
};

}  // namespace drover
