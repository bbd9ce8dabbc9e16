// What a tokenizer looks for in text: a string, a regular expression or a kind of character.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/setting.h"
#include "data/tokenizer/tokenizer.h"

struct re_pattern_buffer;

namespace drover::data::tokenizing {

// The inside of a character class that equals \w of Rust's `regex`, which is not Oniguruma's \w.
constexpr std::string_view word_characters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D})";

inline std::string_view slice(std::string_view text, Span span) {
  return text.substr(span.begin, span.end - span.begin);
}

class Pattern {
 public:
  static Pattern literal(std::string text);
  // In Oniguruma's syntax. Throws std::invalid_argument for a wrong one.
  static Pattern regex(std::string_view source);
  static Pattern any_character(bool (*is_wanted)(char32_t));
  // From {"String": ...} or {"Regex": ...}.
  static Pattern read(const Setting& setting);

  // Leftmost matches that do not overlap. An empty text has none.
  std::vector<Span> find_all(std::string_view text) const;

 private:
  std::vector<Span> find_with_regex(std::string_view text) const;

  std::string literal_;
  std::shared_ptr<re_pattern_buffer> regex_;
  bool (*is_wanted_)(char32_t) = nullptr;
};

}  // namespace drover::data::tokenizing
