// Reading text that may not be valid UTF-8.
#pragma once

#include <string_view>

namespace drover {

// Reads the character at `at` and moves past it. A broken byte reads as U+FFFD.
char32_t next_character(std::string_view text, size_t& at);

// The offset of the first broken byte, or npos.
size_t find_broken_utf8(std::string_view text);

inline bool is_utf8(std::string_view text) { return find_broken_utf8(text) == std::string_view::npos; }

}  // namespace drover
