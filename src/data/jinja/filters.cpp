// The filters on single values.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "data/jinja/builtins.h"
#include "data/jinja/formatting.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"

namespace drover::data::jinja {
namespace {

Value input_as_string(const Call& call) { return to_string_value(call.self, call.budget()); }

Value to_string(Call& call) {
  call.expect_no_arguments();
  return input_as_string(call);
}

template <Casing casing>
Value recase(Call& call) {
  return recase_text(to_string(call), casing, call.budget());
}

template <bool escape>
Value to_markup(Call& call) {
  const Value text = to_string(call);
  call.budget().spend_bytes(text.text().footprint());
  return escape ? escape_html(text, call.budget()) : Value(text.text(), true);
}

Value trim(Call& call) {
  return strip_text(input_as_string(call), call.bind({{"chars", Value::none()}})[0], true, true, call.budget());
}

Value replace(Call& call) {
  const auto [old_part, new_part, count] = call.bind({{"old"}, {"new"}, {"count", Value::none()}});
  Budget& budget = call.budget();
  return replace_text(Value(input_as_string(call).text()), to_string_value(old_part, budget),
                      to_string_value(new_part, budget), count.is(Type::none) ? -1 : count.as_integer(), budget);
}

Value or_default(Call& call) {
  const auto [fallback, if_false] =
      call.bind({{"default_value", Value::string("")}, {"boolean", Value::boolean(false)}});
  return call.self.is(Type::undefined) || (if_false.truthy() && !call.self.truthy()) ? fallback : call.self;
}

// A string, or a number of spaces.
Value indentation(const Value& width, Budget& budget) {
  return width.is(Type::text) ? width : compute(Arithmetic::multiply, Value::string(" "), width, budget);
}

Value indent(Call& call) {
  const auto [width, first, blank] =
      call.bind({{"width", Value::integer(4)}, {"first", Value::boolean(false)}, {"blank", Value::boolean(false)}});
  Budget& budget = call.budget();
  const Value margin = indentation(width, budget);
  const std::vector<Value> lines =
      split_lines(compute(Arithmetic::add, call.self, Value::string("\n"), budget), false, budget);
  Text out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.append("\n");
    if (i == 0 ? first.truthy() : blank.truthy() || lines[i].truthy()) append_str(out, margin, budget);
    out.append(lines[i].text());
  }
  return Value(std::move(out), call.self.is_markup());
}

Value to_json(Call& call) {
  const Value no = Value::boolean(false);
  const auto [ensure_ascii, width, separators, sort_keys] =
      call.bind({{"ensure_ascii", no}, {"indent", Value::none()}, {"separators", Value::none()}, {"sort_keys", no}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!width.is(Type::none)) {
    style.indent = indentation(width, call.budget()).str();
    style.item_separator = ",";
  }
  if (!separators.is(Type::none)) {
    const std::vector<Value> both = items_of(separators, call.budget());
    if (both.size() != 2) fail("'tojson' needs two separators");
    style.item_separator = both[0].str();
    style.key_separator = both[1].str();
  }
  call.budget().spend_bytes(style.indent.value_or("").size() + style.item_separator.size() +
                            style.key_separator.size());
  Text out;
  append_json(out, call.self, style, call.budget());
  return Value(std::move(out));
}

// What Python's int() or float() makes of a string.
template <typename Number>
std::optional<Number> parse_number(const Value& text, Budget& budget) {
  std::string digits = strip_text(text, Value::none(), true, true, budget).str();
  budget.spend_bytes(4 * digits.size());
  const auto has_digit_at = [&](size_t i) { return i < digits.size() && digits[i] >= '0' && digits[i] <= '9'; };
  for (size_t i = 0; i < digits.size(); ++i) {
    if (digits[i] == '_' && !(has_digit_at(i - 1) && has_digit_at(i + 1))) return std::nullopt;
  }
  std::erase(digits, '_');
  const char* begin = digits.data() + (digits.starts_with('+') && !digits.starts_with("+-"));
  const char* end = digits.data() + digits.size();
  Number number{};
  const auto [stop, error] = std::from_chars(begin, end, number);
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) refuse("a number beyond 64 bits");
  return number;
}

std::optional<double> to_real(const Value& value, Budget& budget) {
  if (value.is(Type::text)) return parse_number<double>(value, budget);
  if (value.is_number() || value.is(Type::undefined)) return value.as_real();
  return std::nullopt;
}

Value to_float(Call& call) {
  const auto [fallback] = call.bind({{"default", Value::real(0)}});
  const std::optional<double> number = to_real(call.self, call.budget());
  return number ? Value::real(*number) : fallback;
}

Value to_int(Call& call) {
  const auto [fallback, base] = call.bind({{"default", Value::integer(0)}, {"base", Value::integer(10)}});
  if (base.as_integer() != 10) refuse("the filter 'int' with a base");
  if (call.self.is_whole()) return Value::integer(call.self.as_integer());
  if (call.self.is(Type::text)) {
    if (const std::optional<int64_t> whole = parse_number<int64_t>(call.self, call.budget()))
      return Value::integer(*whole);
  }
  const std::optional<double> number = to_real(call.self, call.budget());
  return number && std::isfinite(*number) ? Value::integer(truncate_to_integer(Value::real(*number))) : fallback;
}

Value absolute(Call& call) {
  call.expect_no_arguments();
  if (call.self.is(Type::real)) return Value::real(std::abs(call.self.as_real()));
  return compute(Arithmetic::multiply, call.self, Value::integer(call.self.as_integer() < 0 ? -1 : 1), call.budget());
}

Value round_number(Call& call) {
  const auto [precision, method] = call.bind({{"precision", Value::integer(0)}, {"method", Value::string("common")}});
  if (precision.as_integer() < 0 || precision.as_integer() > 22) refuse("the filter 'round' with such a precision");
  const auto digits = static_cast<int>(precision.as_integer());
  const double value = call.self.as_real();
  const double scale = std::pow(10.0, digits);
  // Adding zero turns -0.0 into 0.0, as Python's detour through an integer does.
  if (method.str() == "ceil") return Value::real((std::ceil(value * scale) + 0.0) / scale);
  if (method.str() == "floor") return Value::real((std::floor(value * scale) + 0.0) / scale);
  if (method.str() != "common") fail("the method of 'round' must be common, ceil or floor");
  if (call.self.is_whole()) return Value::integer(call.self.as_integer());
  // Going through decimal digits rounds the exact value, as Python does.
  call.budget().spend(32);
  std::array<char, 400> buffer{};
  const char* end = std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::fixed, digits).ptr;
  double rounded = value;
  std::from_chars(buffer.data(), end, rounded);
  return Value::real(rounded);
}

Value format(Call& call) {
  if (!call.keywords.empty()) refuse("the filter 'format' with named arguments");
  return format_with_percent(input_as_string(call), Value(List{call.positional, List::Kind::tuple}), call.budget());
}

constexpr NamedBuiltin value_filters[] = {
    {"abs", absolute},
    {"capitalize", recase<Casing::capitalized>},
    {"d", or_default},
    {"default", or_default},
    {"e", to_markup<true>},
    {"escape", to_markup<true>},
    {"float", to_float},
    {"format", format},
    {"indent", indent},
    {"int", to_int},
    {"lower", recase<Casing::lower>},
    {"replace", replace},
    {"round", round_number},
    {"safe", to_markup<false>},
    {"string", to_string},
    {"title", recase<Casing::jinja_title>},
    {"tojson", to_json},
    {"trim", trim},
    {"upper", recase<Casing::upper>},
};

}  // namespace

Builtin find_filter(std::string_view name) {
  if (const NamedBuiltin* found = find_builtin(value_filters, name)) return found->function;
  if (is_among(name,
               "attr batch center filesizeformat forceescape groupby pprint random slice striptags truncate urlencode "
               "urlize wordcount wordwrap xmlattr")) {
    refuse("the filter " + in_quotes(name));
  }
  return find_sequence_filter(name);
}

}  // namespace drover::data::jinja
