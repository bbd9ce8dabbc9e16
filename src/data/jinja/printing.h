// Values as text: Python's str, repr and json.dumps.
#pragma once

#include <optional>
#include <string>

#include "data/jinja/error.h"
#include "data/jinja/value.h"

namespace drover::data::jinja {

void append_str(Text& out, const Value& value, Budget& budget);
void append_repr(Text& out, const Value& value, Budget& budget);
// A string stays as it is.
Value to_string_value(const Value& value, Budget& budget);

// Markup stays as it is.
Value escape_html(const Value& text, Budget& budget);

struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};

void append_json(Text& out, const Value& value, const JsonStyle& style, Budget& budget);

}  // namespace drover::data::jinja
