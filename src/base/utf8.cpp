#include "base/utf8.h"

#include <utf8proc.h>

namespace drover {
namespace {

constexpr char32_t replacement_character = 0xFFFD;

}  // namespace

char32_t next_character(std::string_view text, size_t& at) {
  if (static_cast<unsigned char>(text[at]) < 0x80) return text[at++];
  int32_t character = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data() + at),
                                                 static_cast<utf8proc_ssize_t>(text.size() - at), &character);
  at += size > 0 ? size : 1;
  return size > 0 ? character : replacement_character;
}

size_t find_broken_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    if (next_character(text, at) == replacement_character && at == start + 1) return start;
  }
  return std::string_view::npos;
}

}  // namespace drover
