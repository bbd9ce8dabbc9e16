#include "data/jinja/printing.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "data/jinja/operators.h"
#include "data/jinja/unicode.h"

namespace drover::data::jinja {
namespace {

// The shortest digits that read back exactly, with an exponent outside [1e-4, 1e16).
std::string repr_of_real(double value) {
  if (std::isnan(value)) return "nan";
  const double size = std::abs(value);
  const bool plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> buffer{};
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value, format).ptr);
  if (plain && text.find('.') == std::string::npos) text += ".0";
  return text;
}

std::string repr_of_number(const Value& number) {
  if (number.is_whole()) return std::to_string(number.as_integer());
  return number.exact_digits() ? number.exact_digits()->str() : repr_of_real(number.as_real());
}

void append_hex(std::string& out, std::string_view prefix, char32_t code, int digits) {
  out += prefix;
  for (int shift = 4 * (digits - 1); shift >= 0; shift -= 4) out += "0123456789abcdef"[(code >> shift) & 15];
}

// Appends the two-character escape, if `character` is one of `escaped`.
bool append_short_escape(std::string& out, char32_t character, std::u32string_view escaped, std::string_view letters) {
  const size_t found = escaped.find(character);
  if (found == std::u32string_view::npos) return false;
  out += '\\';
  out += letters[found];
  return true;
}

std::string repr_of_string(std::string_view text) {
  const bool double_quoted = text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
  const char quote = double_quoted ? '"' : '\'';
  std::string out(1, quote);
  for (size_t at = 0; at < text.size();) {
    const char32_t character = next_character(text, at);
    if (append_short_escape(out, character, double_quoted ? U"\\\n\r\t" : U"\\\n\r\t'", "\\nrt'")) continue;
    if (is_printable(character)) {
      append_character(out, character);
    } else if (character < 0x100) {
      append_hex(out, "\\x", character, 2);
    } else {
      append_hex(out, character < 0x10000 ? "\\u" : "\\U", character, character < 0x10000 ? 4 : 8);
    }
  }
  return out + quote;
}

std::string json_of_string(std::string_view text, bool ensure_ascii) {
  std::string out = "\"";
  for (size_t at = 0; at < text.size();) {
    const size_t begin = at;
    const char32_t character = next_character(text, at);
    if (character >= ' ' && character != '"' && character != '\\' && (character < 0x7F || !ensure_ascii)) {
      out += text.substr(begin, at - begin);
    } else if (character >= 0x10000) {
      append_hex(out, "\\u", 0xD800 + ((character - 0x10000) >> 10), 4);
      append_hex(out, "\\u", 0xDC00 + (character & 0x3FF), 4);
    } else if (!append_short_escape(out, character, U"\"\\\n\r\t\b\f", "\"\\nrtbf")) {
      append_hex(out, "\\u", character, 4);
    }
  }
  return out + '"';
}

void mark_container(Text& out, size_t begin, const Value& container) {
  const Source source = container.is(Type::list) ? container.list().source : container.dict().source;
  if (source != no_source) out.mark_from(begin, Mark::Kind::copied, source);
}

bool is_tuple(const Value& value) { return value.is(Type::list) && value.list().kind == List::Kind::tuple; }

bool is_container(const Value& value) {
  return value.is(Type::dict) || is_tuple(value) || (value.is(Type::list) && value.list().kind == List::Kind::list);
}

void append_container_repr(Text& out, const Value& container, Budget& budget) {
  const size_t begin = out.size();
  std::string_view separator;
  if (container.is(Type::dict)) {
    out.append("{");
    for (const auto& [key, value] : container.dict().entries) {
      out.append(std::exchange(separator, ", "));
      append_repr(out, key, budget);
      out.append(": ");
      append_repr(out, value, budget);
    }
    out.append("}");
  } else {
    out.append(is_tuple(container) ? "(" : "[");
    for (const Value& item : container.list().items) {
      out.append(std::exchange(separator, ", "));
      append_repr(out, item, budget);
    }
    if (is_tuple(container) && container.list().items.size() == 1) out.append(",");
    out.append(is_tuple(container) ? ")" : "]");
  }
  mark_container(out, begin, container);
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style, Budget& budget) : out_(out), style_(style), budget_(budget) {}

  void write(const Value& value) {
    budget_.spend(2);
    if (value.is(Type::text)) {
      budget_.spend_bytes(2 * value.text().footprint());
      out_.append(value.text().rewritten(json_of_string(value.str(), style_.ensure_ascii)));
    } else if (is_container(value)) {
      const size_t begin = out_.size();
      value.is(Type::dict) ? write_object(value.dict()) : write_array(value.list());
      mark_container(out_, begin, value);
    } else {
      out_.append(scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Type::none)) return "null";
    if (value.is(Type::boolean)) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.fail_as("a value that JSON can hold");
    if (std::isnan(value.as_real())) return "NaN";
    if (std::isinf(value.as_real())) return value.as_real() > 0 ? "Infinity" : "-Infinity";
    return repr_of_number(value);
  }

  void break_line() {
    if (!style_.indent) return;
    budget_.spend_bytes(level_ * (4 + style_.indent->size()));
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(*style_.indent);
  }

  template <typename WriteItem>
  void write_items(std::string_view brackets, size_t count, const WriteItem& write_item) {
    out_.append(brackets.substr(0, 1));
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.item_separator);
      break_line();
      write_item(i);
    }
    --level_;
    if (count > 0) break_line();
    out_.append(brackets.substr(1));
  }

  void write_array(const List& list) {
    write_items("[]", list.items.size(), [&](size_t i) { write(list.items[i]); });
  }

  void write_object(const Dict& dict) {
    std::vector<const std::pair<Value, Value>*> entries;
    entries.reserve(dict.entries.size());
    for (const auto& entry : dict.entries) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::stable_sort(
          entries, [&](auto* a, auto* b) { return compare(Comparison::less, a->first, b->first, budget_); });
    }
    write_items("{}", entries.size(), [&](size_t i) {
      const auto& [key, value] = *entries[i];
      write(key.is(Type::text) ? key : Value::string(scalar(key)));
      out_.append(style_.key_separator);
      write(value);
    });
  }

  Text& out_;
  const JsonStyle& style_;
  Budget& budget_;
  int level_ = 0;
};

}  // namespace

void append_str(Text& out, const Value& value, Budget& budget) {
  if (value.is(Type::text)) {
    budget.spend_bytes(value.text().footprint());
    out.append(value.text());
  } else if (!value.is(Type::undefined)) {
    append_repr(out, value, budget);
  }
}

void append_repr(Text& out, const Value& value, Budget& budget) {
  budget.spend(2);
  if (value.is(Type::text)) {
    budget.spend_bytes(4 * value.text().footprint());
    const std::string quoted = repr_of_string(value.str());
    out.append(value.text().rewritten(value.is_markup() ? "Markup(" + quoted + ")" : quoted));
  } else if (value.is(Type::undefined)) {
    out.append("Undefined");
  } else if (value.is(Type::none)) {
    out.append("None");
  } else if (value.is(Type::boolean)) {
    out.append(value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(repr_of_number(value));
  } else if (is_container(value)) {
    append_container_repr(out, value, budget);
  } else {
    refuse("printing " + value.type_name());
  }
}

Value to_string_value(const Value& value, Budget& budget) {
  if (value.is(Type::text)) return value;
  Text text;
  append_str(text, value, budget);
  return Value(std::move(text));
}

Value escape_html(const Value& text, Budget& budget) {
  if (text.is_markup()) return text;
  budget.spend_bytes(8 * text.text().footprint());
  constexpr std::array entities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string escaped;
  for (const char byte : text.str()) {
    const size_t found = std::string_view("&<>'\"").find(byte);
    escaped += found == std::string_view::npos ? std::string_view(&byte, 1) : entities[found];
  }
  return Value(text.text().rewritten(std::move(escaped)), true);
}

void append_json(Text& out, const Value& value, const JsonStyle& style, Budget& budget) {
  const size_t begin = out.size();
  JsonWriter(out, style, budget).write(value);
  budget.spend_bytes(out.size() - begin);
}

}  // namespace drover::data::jinja
