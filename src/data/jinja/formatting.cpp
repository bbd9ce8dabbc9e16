#include "data/jinja/formatting.h"

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "data/jinja/printing.h"

namespace drover::data::jinja {
namespace {

template <typename Number>
std::string print_number(const std::string& format, Number number) {
  std::string text(std::max(std::snprintf(nullptr, 0, format.c_str(), number), 0), '\0');
  std::snprintf(text.data(), text.size() + 1, format.c_str(), number);
  return text;
}

// Flags, then a width and a precision of at most two digits each.
bool are_plain_options(std::string_view options) {
  const auto is_short_number = [](std::string_view digits) {
    return digits.size() <= 2 && digits.find_first_not_of("0123456789") == std::string_view::npos;
  };
  options.remove_prefix(std::min(options.find_first_not_of("-+ 0"), options.size()));
  const size_t dot = options.find('.');
  return is_short_number(options.substr(0, dot)) &&
         (dot == std::string_view::npos || is_short_number(options.substr(dot + 1)));
}

void append_conversion(Text& out, const std::string& options, char letter, const Value& value, Budget& budget) {
  budget.spend(16);
  const auto append_number = [&](const std::string& digits) {
    budget.spend(digits.size());
    out.append(digits);
  };
  if (letter == 's' && options.empty()) {
    append_str(out, value, budget);
  } else if (letter == 'r' && options.empty()) {
    append_repr(out, value, budget);
  } else if ((letter == 'd' || letter == 'i') && are_plain_options(options)) {
    append_number(print_number("%" + options + "lld", static_cast<long long>(truncate_to_integer(value))));
  } else if (std::string_view("feg").find(letter) != std::string_view::npos && are_plain_options(options)) {
    append_number(print_number("%" + options + letter, value.as_real()));
  } else {
    refuse("the format " + in_quotes("%" + options + letter));
  }
}

void append_literal(Text& out, const Value& pattern, size_t begin, size_t end, Budget& budget) {
  if (pattern.is_markup()) refuse("formatting a string marked as safe");
  budget.spend(1 + pattern.text().marks().size());
  out.append(pattern.text().slice(begin, end));
}

const Value& field_value(const Call& call, std::string_view field, size_t& next_position) {
  if (field.find_first_of(":!.[{") != std::string_view::npos) refuse("the format field " + in_quotes(field));
  size_t position = field.empty() ? next_position++ : SIZE_MAX;
  std::from_chars(field.begin(), field.end(), position);
  if (position < call.positional.size()) return call.positional[position];
  call.budget().spend(call.keywords.size() * (1 + field.size() / bytes_per_step));
  for (const auto& [name, value] : call.keywords) {
    if (name == field) return value;
  }
  fail("no argument for the format field " + in_quotes(field));
}

}  // namespace

Value format_with_percent(const Value& pattern, const Value& values, Budget& budget) {
  const bool several = values.is(Type::list) && values.list().kind == List::Kind::tuple;
  const std::vector<Value> arguments = several ? values.list().items : std::vector{values};
  const std::string& format = pattern.str();
  budget.spend_bytes(4 * format.size());
  Text out;
  size_t used = 0;
  for (size_t at = 0; at < format.size();) {
    const size_t percent = std::min(format.find('%', at), format.size());
    append_literal(out, pattern, at, percent, budget);
    if (percent == format.size()) break;
    const size_t letter = format.find_first_not_of("-+ #.0123456789", percent + 1);
    if (letter == std::string::npos) fail("a format ends in the middle of a conversion");
    if (format[letter] == '%') {
      out.append("%");
    } else {
      if (used == arguments.size()) fail("too few arguments for a format");
      append_conversion(out, format.substr(percent + 1, letter - percent - 1), format[letter], arguments[used++],
                        budget);
    }
    at = letter + 1;
  }
  if (used < arguments.size()) fail("too many arguments for a format");
  return Value(std::move(out));
}

Value format_with_braces(Call& call) {
  const std::string_view format = call.self.str();
  call.budget().spend_bytes(4 * format.size());
  Text out;
  size_t next_position = 0;
  for (size_t at = 0; at < format.size();) {
    const size_t brace = std::min(format.find_first_of("{}", at), format.size());
    const bool doubled = brace + 1 < format.size() && format[brace + 1] == format[brace];
    append_literal(out, call.self, at, brace + doubled, call.budget());
    at = brace + 2;
    if (doubled || brace == format.size()) continue;
    const size_t close = format.find('}', brace);
    if (close == brace || close == std::string_view::npos) fail("a format has a brace without its partner");
    append_str(out, field_value(call, format.substr(brace + 1, close - brace - 1), next_position), call.budget());
    at = close + 1;
  }
  return Value(std::move(out));
}

}  // namespace drover::data::jinja
