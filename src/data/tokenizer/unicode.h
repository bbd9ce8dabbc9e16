// UTF-8, and character properties in the Unicode versions that the `tokenizers` library has them.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drover::data::tokenizing {

constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

struct Character {
  char32_t code;
  size_t size;  // In bytes.
};

// `text` is valid UTF-8, and a character starts at `at`.
inline Character character_at(std::string_view text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[at + i] & 0x3F);
  return {code, size};
}

// Where the character that ends at `at` starts.
inline size_t previous_character(std::string_view text, size_t at) {
  --at;
  while ((text[at] & 0xC0) == 0x80) --at;
  return at;
}

std::string to_utf8(char32_t code);
bool is_ascii(std::string_view bytes);
// Puts U+FFFD for each broken sequence, counted as Rust and Python count them.
std::string mended_utf8(std::string_view bytes);

bool is_whitespace(char32_t code);
bool is_numeric(char32_t code);
bool is_punctuation(char32_t code);

// The end of the whitespace that starts at `at`, and the start (not before `limit`) of that which ends there.
size_t skip_whitespace(std::string_view text, size_t at);
size_t skip_whitespace_backwards(std::string_view text, size_t at, size_t limit);

// A character of a rewritten text, and by how many characters it makes the text longer: 0 when it replaces one, 1 when
// it is inserted, -n when it replaces n + 1.
struct Edit {
  char32_t code;
  int growth;
};

enum class Equivalence { canonical, compatibility };

std::vector<Edit> decomposed(std::string_view text, Equivalence equivalence);
std::vector<Edit> composed(std::string_view text, Equivalence equivalence);
std::vector<Edit> lowercased(std::string_view text);

// Byte-level vocabularies spell each byte as a printable character.
char32_t character_for_byte(unsigned char byte);
std::optional<char> byte_for_character(char32_t code);

}  // namespace drover::data::tokenizing
