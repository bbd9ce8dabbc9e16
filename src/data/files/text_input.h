// A text file as UTF-8, a block at a time, with the line that has been reached.
#pragma once

#include "data/files/byte_source.h"

namespace drover::data {

// Where a reader stands between two records.
struct ReadPosition {
  int64_t offset = 0;  // In bytes of UTF-8; in a table, in rows.
  int64_t line = 1;
};

class TextInput {
 public:
  // Unpacks, converts from UTF-16 or UTF-32 where a byte order mark says so, and passes that mark.
  TextInput(const fs::path& path, std::string name);

  // What follows: at least `size` bytes, unless the file ends before. Valid until the next call of it or of jump().
  std::string_view peek(size_t size = 1) {
    if (block_.size() - used_ < size) fill(size);
    return std::string_view(block_).substr(used_);
  }
  void consume(size_t size);  // Of what peek() gave.

  Place place() const { return {name_, position_.line}; }
  const ReadPosition& position() const { return position_; }
  void jump(const ReadPosition& later);
  double share_read() const { return source_->share_read(); }

 private:
  void fill(size_t size);

  std::string name_;
  std::unique_ptr<ByteSource> source_;
  std::string block_;
  size_t used_ = 0;
  ReadPosition position_;
  bool follows_return_ = false;
};

// CRLF and CR become LF, as when Python reads text.
std::string with_unix_line_ends(std::string_view text);

}  // namespace drover::data
