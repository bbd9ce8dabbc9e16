// A file's bytes in order, unpacked if it is compressed.
#pragma once

#include <memory>

#include "base/files.h"

namespace drover::data {

// Failures throw InputError.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // Gives at most `size` bytes, and none only at the end, provided that `size` has room for the next character.
  virtual size_t read(char* into, size_t size) = 0;
  virtual void pass(uint64_t size);
  virtual double share_read() const = 0;  // Of the file as it is stored.
};

// The first bytes tell gzip and zstd, whatever the name. `name` is for messages.
std::unique_ptr<ByteSource> open_unpacked(const fs::path& path, const std::string& name);

// The text of `source`, which is in `encoding` as iconv names it, in UTF-8.
std::unique_ptr<ByteSource> as_utf8(std::unique_ptr<ByteSource> source, const char* encoding, const std::string& name);

}  // namespace drover::data
