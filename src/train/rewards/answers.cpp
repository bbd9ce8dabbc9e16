#include "train/rewards/answers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>

#include "base/utf8.h"

namespace drover::train {
namespace {

bool is_space(char32_t character) {
  constexpr std::u32string_view others = U"\x85\xA0\u1680\u2028\u2029\u202F\u205F\u3000";
  return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ') ||
         (character >= 0x2000 && character <= 0x200A) || others.find(character) != std::u32string_view::npos;
}

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

// Only ASCII letters count, since scripts without spaces put a sign right after a word.
bool ends_in_term_or(std::string_view text, char mark) {
  if (text.empty()) return false;
  const char last = text.back();
  return is_digit(last) || (last >= 'a' && last <= 'z') || (last >= 'A' && last <= 'Z') || last == ')' || last == '%' ||
         last == mark;
}

bool drop_suffix(std::string_view& text, std::initializer_list<std::string_view> suffixes) {
  const auto found = std::ranges::find_if(suffixes, [&](std::string_view suffix) { return text.ends_with(suffix); });
  if (found != suffixes.end()) text.remove_suffix(found->size());
  return found != suffixes.end();
}

bool ends_in_minus_sign(std::string_view before) {
  drop_suffix(before, {"\\$", "$", "€", "£", "¥"});
  return drop_suffix(before, {"-", "\u2212"}) && !ends_in_term_or(before, '-');
}

std::string_view leading_digits(std::string_view text) {
  return text.substr(0, std::ranges::find_if_not(text, is_digit) - text.begin());
}

// If `rest` starts with `mark` and then so many digits, takes both off it and returns the digits.
std::string_view take_digits(std::string_view& rest, std::string_view mark, size_t fewest = 1,
                             size_t most = std::string_view::npos) {
  if (!rest.starts_with(mark)) return {};
  const std::string_view digits = leading_digits(rest.substr(mark.size()));
  if (digits.size() < fewest || digits.size() > most) return {};
  rest.remove_prefix(mark.size() + digits.size());
  return digits;
}

std::string take_whole_part(std::string_view& rest) {
  std::string digits(take_digits(rest, ""));
  if (digits.empty() || digits.size() > 3 || digits.front() == '0') return digits;
  for (size_t size = 0; size != digits.size();) {
    size = digits.size();
    for (const std::string_view comma : {",", "{,}"})
      digits += take_digits(rest, comma, 3, 3);  // LaTeX has the second.
  }
  return digits;
}

int64_t take_exponent(std::string_view& rest) {
  for (const std::string_view mark : {"e", "e+", "e-", "E", "E+", "E-"}) {
    const std::string digits(take_digits(rest, mark, 1, 3));
    if (!digits.empty()) return mark.ends_with('-') ? -std::stoi(digits) : std::stoi(digits);
  }
  return 0;
}

std::string take_number(std::string_view& rest, bool is_negative) {
  std::string digits = take_whole_part(rest);
  const std::string_view decimals = take_digits(rest, ".");
  digits += decimals;
  const int64_t exponent = take_exponent(rest) - std::ssize(decimals);
  const size_t first = digits.find_first_not_of('0');
  if (first == std::string::npos) return "0";
  const size_t end = digits.find_last_not_of('0') + 1;
  return fmt::format("{}{}e{}", is_negative ? "-" : "", digits.substr(first, end - first),
                     exponent + static_cast<int64_t>(digits.size() - end));
}

}  // namespace

std::string_view without_surrounding_space(std::string_view text) {
  size_t begin = text.size();
  size_t end = text.size();
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    if (is_space(next_character(text, at))) continue;
    begin = std::min(begin, start);
    end = at;
  }
  return text.substr(begin, end - begin);
}

std::optional<std::string> last_number_in(std::string_view text) {
  std::optional<std::string> last;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view before = text.substr(0, text.size() - rest.size());
    const bool is_bare_decimal =
        rest.size() > 1 && rest[0] == '.' && is_digit(rest[1]) && !ends_in_term_or(before, '.');
    if (is_digit(rest[0]) || is_bare_decimal) {
      last = take_number(rest, ends_in_minus_sign(before));
    } else {
      rest.remove_prefix(1);
    }
  }
  return last;
}

}  // namespace drover::train
