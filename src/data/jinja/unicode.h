// Python's view of UTF-8 text: characters, whitespace and letter case.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/utf8.h"

namespace drover::data::jinja {

// Moves `at` to the start of the character that ends there, and reads it.
char32_t previous_character(std::string_view text, size_t& at);
void append_character(std::string& text, char32_t character);

size_t count_characters(std::string_view text);
// The offset of character `index`, or the size if there are fewer.
size_t offset_of_character(std::string_view text, size_t index);
// string_view::find, in linear time.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

bool is_space(char32_t character);
bool is_letter(char32_t character);
bool is_decimal(char32_t character);
bool is_digit(char32_t character);
bool is_alphanumeric(char32_t character);
bool is_lower(char32_t character);
bool is_upper(char32_t character);
bool is_printable(char32_t character);

size_t skip_spaces(std::string_view text, size_t from);      // Where the whitespace that starts at `from` ends.
size_t skip_spaces_back(std::string_view text, size_t end);  // Where the whitespace that ends at `end` starts.

enum class Casing {
  lower,
  upper,
  capitalized,
  python_title,  // A word starts after anything that has no case.
  jinja_title,   // A word starts after whitespace, a hyphen or an opening bracket.
};

std::string change_case(std::string_view text, Casing casing);

}  // namespace drover::data::jinja
