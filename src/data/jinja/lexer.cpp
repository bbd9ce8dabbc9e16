#include "data/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "data/jinja/error.h"
#include "data/jinja/unicode.h"

namespace drover::data::jinja {
namespace {

// Jinja reads every line ending as a newline, and drops one at the very end.
std::string with_plain_newlines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool is_ascii_digit(char byte) { return byte >= '0' && byte <= '9'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    if (const size_t broken = find_broken_utf8(source_); broken != std::string_view::npos) {
      at_ = broken;
      fail("the text is not valid UTF-8");
    }
    while (at_ < source_.size()) {
      const size_t tag = find_tag();
      read_data(tag);
      if (tag < source_.size()) read_tag();
    }
    add(Token::Kind::end, "");
    return std::move(tokens_);
  }

  int line() {
    for (; counted_ < at_; ++counted_) line_ += source_[counted_] == '\n';
    return line_;
  }

 private:
  char peek(size_t position) const { return position < source_.size() ? source_[position] : '\0'; }
  bool has(size_t position, std::string_view text) const { return source_.substr(position).starts_with(text); }
  size_t after_sign(size_t tag) const { return tag + 2 + (peek(tag + 2) == '-' || peek(tag + 2) == '+'); }
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, line(), std::string(text)}); }

  size_t find_tag() const {
    for (size_t i = source_.find('{', at_); i != std::string_view::npos; i = source_.find('{', i + 1)) {
      if (peek(i + 1) == '{' || peek(i + 1) == '%' || peek(i + 1) == '#') return i;
    }
    return source_.size();
  }

  // Reads up to the tag at `tag`, less the whitespace that the tag removes.
  void read_data(size_t tag) {
    std::string_view data = source_.substr(at_, tag - at_);
    if (peek(tag + 2) == '-') {
      data = data.substr(0, skip_spaces_back(data, data.size()));
    } else if (tag < source_.size() && peek(tag + 1) != '{' && peek(tag + 2) != '+') {
      const size_t line_start = data.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_spaces(data, line_start) == data.size()) data = data.substr(0, line_start);
    }
    if (!data.empty()) add(Token::Kind::data, data);
    at_ = tag;
  }

  // If `closer` stands at `position`, gives the place after it and after the whitespace that it removes.
  std::optional<size_t> after_closer(size_t position, std::string_view closer) const {
    const bool trims = closer != "}}";
    if (peek(position) == '-' && has(position + 1, closer)) return skip_spaces(source_, position + 3);
    if (trims && peek(position) == '+' && has(position + 1, closer)) return position + 3;
    if (has(position, closer)) return position + 2 + (trims && peek(position + 2) == '\n');
    return std::nullopt;
  }

  // If the block at `tag` holds just `word`, gives the place of its closer.
  std::optional<size_t> closer_of_bare_block(size_t tag, std::string_view word) const {
    const size_t start = skip_spaces(source_, after_sign(tag));
    if (!has(start, word)) return std::nullopt;
    const size_t closer = skip_spaces(source_, start + word.size());
    return after_closer(closer, "%}") ? std::optional(closer) : std::nullopt;
  }

  void read_tag() {
    if (peek(at_ + 1) == '#') return read_comment();
    if (peek(at_ + 1) == '{') return read_code(Token::Kind::open_print, Token::Kind::close_print, "}}");
    if (const std::optional<size_t> closer = closer_of_bare_block(at_, "raw")) return read_raw(*closer);
    read_code(Token::Kind::open_block, Token::Kind::close_block, "%}");
  }

  void read_comment() {
    for (size_t i = after_sign(at_); i < source_.size(); ++i) {
      if (const std::optional<size_t> after = after_closer(i, "#}")) {
        at_ = *after;
        return;
      }
    }
    fail("a comment is never closed");
  }

  void read_raw(size_t closer) {
    at_ = has(closer, "%}") ? closer + 2 : *after_closer(closer, "%}");
    for (size_t tag = source_.find("{%", at_); tag != std::string_view::npos; tag = source_.find("{%", tag + 1)) {
      if (const std::optional<size_t> end = closer_of_bare_block(tag, "endraw")) {
        read_data(tag);
        at_ = *after_closer(*end, "%}");
        return;
      }
    }
    fail("'raw' is never closed");
  }

  void read_code(Token::Kind open, Token::Kind close, std::string_view closer) {
    add(open, source_.substr(at_, 2));
    open_braces_ = 0;
    for (at_ = after_sign(at_); (at_ = skip_spaces(source_, at_)) < source_.size();) {
      if (const std::optional<size_t> after = open_braces_ > 0 ? std::nullopt : after_closer(at_, closer)) {
        add(close, closer);
        at_ = *after;
        return;
      }
      if (is_ascii_digit(peek(at_))) {
        read_number();
      } else if (peek(at_) == '"' || peek(at_) == '\'') {
        read_string();
      } else if (!read_name()) {
        read_symbol();
      }
    }
  }

  bool read_name() {
    size_t end = at_;
    for (size_t next = at_; next < source_.size(); end = next) {
      const char32_t character = next_character(source_, next);
      if (character != '_' && !is_alphanumeric(character)) break;
    }
    if (end == at_) return false;
    if (end - at_ > max_name_bytes) exceed("the size of a name in bytes", max_name_bytes);
    add(Token::Kind::name, source_.substr(at_, end - at_));
    at_ = end;
    return true;
  }

  void read_symbol() {
    size_t end = at_;
    next_character(source_, end);
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (has(at_, pair)) end = at_ + 2;
    }
    open_braces_ += (peek(at_) == '{') - (peek(at_) == '}');
    add(Token::Kind::symbol, source_.substr(at_, end - at_));
    at_ = end;
  }

  size_t skip_digits(size_t position) const {
    while (is_ascii_digit(peek(position)) || (peek(position) == '_' && is_ascii_digit(peek(position + 1)))) ++position;
    return position;
  }

  void read_number() {
    const size_t whole_end = skip_digits(at_);
    if (has(at_, "0x") || has(at_, "0o") || has(at_, "0b")) refuse("a number that is not decimal");
    size_t end = whole_end;
    if (peek(at_ - 1) != '.') {  // In `a.0.1`, these are two indexes.
      if (peek(end) == '.' && is_ascii_digit(peek(end + 1))) end = skip_digits(end + 1);
      const size_t exponent = end + 1 + (peek(end + 1) == '-' || peek(end + 1) == '+');
      if ((peek(end) == 'e' || peek(end) == 'E') && is_ascii_digit(peek(exponent))) end = skip_digits(exponent);
    }
    std::string digits(source_.substr(at_, end - at_));
    std::erase(digits, '_');
    int64_t whole = 0;
    double real = 0;
    const char* stop = digits.data() + digits.size();
    const auto result =
        end == whole_end ? std::from_chars(digits.data(), stop, whole) : std::from_chars(digits.data(), stop, real);
    if (result.ec != std::errc()) refuse("a number beyond 64 bits");
    add(Token::Kind::number, digits);
    tokens_.back().number = end == whole_end ? Value::integer(whole) : Value::real(real);
    at_ = end;
  }

  void read_string() {
    std::string text;
    size_t position = at_ + 1;
    while (position < source_.size() && source_[position] != source_[at_]) {
      if (source_[position] == '\\') {
        position = read_escape(position + 1, text);
      } else {
        text += source_[position++];
      }
    }
    if (position >= source_.size()) fail("a string is never closed");
    add(Token::Kind::string, text);
    at_ = position + 1;
  }

  // `position` follows a backslash. Gives the place after the escape.
  size_t read_escape(size_t position, std::string& text) const {
    const char letter = peek(position);
    if (letter == '\n') return position + 1;
    if (letter == 'N') refuse("the escape \\N");
    if (const size_t found = std::string_view("\\'\"abfnrtv").find(letter); found != std::string_view::npos) {
      text += "\\'\"\a\b\f\n\r\t\v"[found];
      return position + 1;
    }
    const bool octal = letter >= '0' && letter <= '7';
    const size_t hex = std::string_view("xuU").find(letter);
    if (!octal && hex == std::string_view::npos) {
      text += '\\';
      return position;
    }
    const size_t width = octal ? 3 : size_t{2} << hex;
    const std::string_view digits = source_.substr(position + !octal, width);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr;
    if ((!octal && end != digits.begin() + width) || code > 0x10FFFF) fail("a string has a bad escape");
    if (code >= 0xD800 && code < 0xE000) refuse("a surrogate in a string");
    append_character(text, code);
    return end - source_.begin();
  }

  std::string_view source_;
  std::vector<Token> tokens_;
  size_t at_ = 0;
  size_t counted_ = 0;
  int line_ = 1;
  int open_braces_ = 0;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  const std::string text = with_plain_newlines(source);
  Lexer lexer(text);
  try {
    if (text.size() > max_source_bytes) exceed("the size of the template in bytes", max_source_bytes);
    return lexer.run();
  } catch (Error& error) {
    error.line = lexer.line();
    throw;
  }
}

}  // namespace drover::data::jinja
