#include "data/files/text_input.h"

#include <algorithm>
#include <array>
#include <utility>

namespace drover::data {
namespace {

// UTF-32's marks come first, since one starts like UTF-16's.
constexpr auto wide_encodings = std::to_array<std::pair<std::string_view, const char*>>({
    {{"\xFF\xFE\0\0", 4}, "UTF-32LE"},
    {{"\0\0\xFE\xFF", 4}, "UTF-32BE"},
    {"\xFF\xFE", "UTF-16LE"},
    {"\xFE\xFF", "UTF-16BE"},
});

}  // namespace

TextInput::TextInput(const fs::path& path, std::string name)
    : name_(std::move(name)), source_(open_unpacked(path, name_)) {
  for (const auto& [mark, encoding] : wide_encodings) {
    if (!peek(4).starts_with(mark)) continue;
    source_ = as_utf8(open_unpacked(path, name_), encoding, name_);
    block_.clear();
    break;
  }
  const std::string_view start = peek(3);
  consume(start.size() - without_bom(start).size());
}

void TextInput::fill(size_t size) {
  constexpr size_t read_size = 1 << 16;
  block_.erase(0, std::exchange(used_, 0));
  while (block_.size() < size) {
    const size_t kept = block_.size();
    block_.resize(kept + read_size);
    block_.resize(kept + source_->read(block_.data() + kept, read_size));
    if (block_.size() == kept) return;
  }
}

void TextInput::consume(size_t size) {
  const std::string_view text = std::string_view(block_).substr(used_, size);
  if (!follows_return_ && text.find('\r') == std::string_view::npos) {
    position_.line += std::ranges::count(text, '\n');
  } else {
    for (const char byte : text) {
      position_.line += byte == '\r' || (byte == '\n' && !follows_return_) ? 1 : 0;
      follows_return_ = byte == '\r';
    }
  }
  used_ += size;
  position_.offset += static_cast<int64_t>(size);
}

void TextInput::jump(const ReadPosition& later) {
  if (later.offset < position_.offset) return;
  const auto distance = static_cast<uint64_t>(later.offset - position_.offset);
  const size_t held = std::min<uint64_t>(distance, block_.size() - used_);
  used_ += held;
  source_->pass(distance - held);
  position_ = later;
}

std::string with_unix_line_ends(std::string_view text) {
  if (text.find('\r') == std::string_view::npos) return std::string(text);
  std::string result;
  result.reserve(text.size());
  char previous = 0;
  for (const char character : text) {
    if (character != '\n' || previous != '\r') result += character == '\r' ? '\n' : character;
    previous = character;
  }
  return result;
}

}  // namespace drover::data
