#include "data/jinja/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstring>

namespace drover::data::jinja {
namespace {

constexpr char32_t dotted_capital_i = 0x130;
constexpr char32_t capital_sigma = 0x3A3;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

bool has_category(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return category >= first && category <= last;
}

bool is_cased(char32_t character) {
  return is_lower(character) || is_upper(character) ||
         has_category(character, UTF8PROC_CATEGORY_LT, UTF8PROC_CATEGORY_LT);
}

void append_lower(std::string& out, char32_t character, bool ends_word) {
  if (character == dotted_capital_i) {
    out += "i\u0307";
  } else if (character == capital_sigma && ends_word) {
    out += "\u03C2";
  } else {
    append_character(out, utf8proc_tolower(static_cast<int32_t>(character)));
  }
}

// Letters such as the sharp s become several, the same ones that case folding gives.
void append_raised(std::string& out, char32_t character, bool title) {
  std::array<int32_t, 4> letters = {static_cast<int32_t>(character)};
  utf8proc_ssize_t count = 1;
  if (character >= 0x80 && !is_upper(character)) {
    int boundary = 0;
    count = utf8proc_decompose_char(letters[0], letters.data(), letters.size(), UTF8PROC_CASEFOLD, &boundary);
    if (count <= 1) {
      letters[0] = static_cast<int32_t>(character);
      count = 1;
    }
  }
  append_character(out, title ? utf8proc_totitle(letters[0]) : utf8proc_toupper(letters[0]));
  for (int i = 1; i < count; ++i) append_character(out, title ? letters[i] : utf8proc_toupper(letters[i]));
}

bool starts_jinja_word(char32_t before) {
  return is_space(before) || std::u32string_view(U"-({[<").find(before) != std::u32string_view::npos;
}

}  // namespace

char32_t previous_character(std::string_view text, size_t& at) {
  --at;
  while (at > 0 && is_continuation(text[at])) --at;
  size_t cursor = at;
  return next_character(text, cursor);
}

void append_character(std::string& text, char32_t character) {
  std::array<uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

size_t count_characters(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size(); ++count) next_character(text, at);
  return count;
}

size_t offset_of_character(std::string_view text, size_t index) {
  size_t at = 0;
  for (; index > 0 && at < text.size(); --index) next_character(text, at);
  return at;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size() || part.size() > text.size() - from) return std::string_view::npos;
  if (part.empty()) return from;
  const void* found = ::memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

bool is_space(char32_t character) {
  if (character < 0x80) return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
  return character == 0x85 || has_category(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t character) { return has_category(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }

bool is_decimal(char32_t character) { return has_category(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND); }

// Superscript, subscript and circled digits count too: they stand for exactly one decimal digit.
bool is_digit(char32_t character) {
  if (!has_category(character, UTF8PROC_CATEGORY_NO, UTF8PROC_CATEGORY_NO)) return is_decimal(character);
  int32_t plain = 0;
  int boundary = 0;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  return utf8proc_decompose_char(static_cast<int32_t>(character), &plain, 1, options, &boundary) == 1 &&
         is_decimal(plain);
}

bool is_alphanumeric(char32_t character) {
  return is_letter(character) || has_category(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_lower(char32_t character) { return has_category(character, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL); }

bool is_upper(char32_t character) { return has_category(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU); }

bool is_printable(char32_t character) {
  return character == ' ' || has_category(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

size_t skip_spaces(std::string_view text, size_t from) {
  for (size_t at = from; at < text.size() && is_space(next_character(text, at));) from = at;
  return from;
}

size_t skip_spaces_back(std::string_view text, size_t end) {
  for (size_t at = end; at > 0 && is_space(previous_character(text, at));) end = at;
  return end;
}

std::string change_case(std::string_view text, Casing casing) {
  std::string out;
  char32_t before = ' ';
  for (size_t at = 0; at < text.size();) {
    const bool first = at == 0;
    const char32_t character = next_character(text, at);
    if (casing == Casing::upper || (casing == Casing::jinja_title && starts_jinja_word(before))) {
      append_raised(out, character, false);
    } else if ((casing == Casing::capitalized && first) || (casing == Casing::python_title && !is_cased(before))) {
      append_raised(out, character, true);
    } else {
      size_t ahead = at;
      append_lower(out, character,
                   character == capital_sigma && is_cased(before) &&
                       (at == text.size() || !is_cased(next_character(text, ahead))));
    }
    before = character;
  }
  return out;
}

}  // namespace drover::data::jinja
