// Reads scalars, and writes values as YAML and JSON.
#include "config/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/utf8.h"

namespace drover::config {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Drops a leading plus sign and underscores between digits.
std::string without_decoration(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string kept;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool groups =
        text[i] == '_' && i > 0 && i + 1 < text.size() && is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (!groups) kept += text[i];
  }
  return kept;
}

// In the escapes that JSON and YAML share.
std::string in_quotes(std::string_view text) {
  std::string out = "\"";
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const char32_t code = next_character(text, at);
    const bool unprintable = code < 0x20 || (code >= 0x7F && code <= 0xA0) || code == 0x2028 || code == 0x2029 ||
                             code == 0xFEFF || (code >= 0xFFFD && code <= 0xFFFF);
    if (code == '\n') {
      out += "\\n";
    } else if (unprintable) {
      out += fmt::format("\\u{:04x}", static_cast<uint32_t>(code));
    } else {
      if (code == '"' || code == '\\') out += '\\';
      out += text.substr(start, at - start);
    }
  }
  return out + '"';
}

std::string yaml_text(std::string_view text) {
  const auto is_safe = [](char c) {
    return is_letter(c) || is_digit(c) || c == '_' || c == '-' || c == '.' || c == '/';
  };
  const bool starts_safely = text.size() > 1 && (is_letter(text[0]) || text[0] == '/' || text.starts_with("./"));
  const bool stays_text =
      starts_safely && std::ranges::all_of(text, is_safe) && !parse_truth(text) && lower_case(text) != "null";
  return stays_text ? std::string(text) : in_quotes(text);
}

// The first line goes on from where `out` ends.
void append_yaml(const Value& value, size_t indent, std::string& out) {
  if (value.items.empty()) {
    out += value.kind == Value::Kind::quoted ? yaml_text(value.text) : to_json(value, false);
    out += '\n';
  }
  for (const Value& item : value.items) {
    if (&item != &value.items.front()) out.append(indent, ' ');
    if (value.kind == Value::Kind::list) {
      out += "- ";
    } else {
      out += yaml_text(item.key) + (item.items.empty() ? ": " : ":\n" + std::string(indent + 2, ' '));
    }
    append_yaml(item, indent + 2, out);
  }
}

// `line_start` is a line break and the indentation, or empty for one line.
std::string json_text(const Value& value, const std::string& line_start) {
  if (value.kind == Value::Kind::null) return "null";
  if (value.kind == Value::Kind::plain) return value.text;
  if (!value.is_collection()) return in_quotes(value.text);
  const bool is_list = value.kind == Value::Kind::list;
  const std::string inner_start = line_start.empty() ? "" : line_start + "  ";
  std::string out = is_list ? "[" : "{";
  for (const Value& item : value.items) {
    if (&item != &value.items.front()) out += line_start.empty() ? ", " : ",";
    out += inner_start;
    if (!is_list) out += in_quotes(item.key) + ": ";
    out += json_text(item, inner_start);
  }
  if (!value.items.empty()) out += line_start;
  return out + (is_list ? "]" : "}");
}

}  // namespace

void Value::add(std::string name, Value member) {
  member.key = std::move(name);
  items.push_back(std::move(member));
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = is_letter(c) ? static_cast<char>(c | 0x20) : c;
  return lower;
}

std::optional<bool> parse_truth(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  const std::string bare = without_decoration(text);
  double number = 0;
  const auto [end, failure] = std::from_chars(bare.data(), bare.data() + bare.size(), number);
  if (failure != std::errc() || end != bare.data() + bare.size() || !std::isfinite(number)) return std::nullopt;
  return number;
}

std::optional<std::string> parse_digits(std::string_view text) {
  std::string bare = without_decoration(text);
  const size_t start = bare.starts_with('-') ? 1 : 0;
  if (bare.size() == start || bare.find_first_not_of("0123456789", start) != std::string::npos) return std::nullopt;
  const size_t first_kept = std::min(bare.find_first_not_of('0', start), bare.size() - 1);
  return bare.erase(start, first_kept - start);
}

std::string format_real(double number) {
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string to_yaml(const Value& mapping) {
  std::string out;
  append_yaml(mapping, 0, out);
  return out;
}

std::string to_json(const Value& value, bool indented) { return json_text(value, indented ? "\n" : ""); }

}  // namespace drover::config
