// Settings as they were written, in a file or in flags, before a key's type gives them a meaning.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace drover::config {

struct Value {
  enum class Kind {
    null,
    plain,      // Unquoted: text, a number or a truth value, as the key's type decides.
    quoted,     // Text in a free-form mapping, and like `plain` elsewhere.
    word,       // A flag's value: like `plain`, or YAML where the key wants a list or a mapping.
    bare_flag,  // A flag without a value: "true", or "false" for --no-KEY.
    list,
    mapping,
  };

  Kind kind = Kind::null;
  std::string text;
  std::vector<Value> items;  // Of a list or a mapping, in the order written.
  std::string key;           // Its name in the mapping that holds it.
  Place place;               // Where that name stands, or else the value itself.

  bool is_collection() const { return kind == Kind::list || kind == Kind::mapping; }
  bool is_empty() const { return text.empty() && items.empty(); }
  bool is_from_flag() const { return place.line == 0; }
  void add(std::string name, Value member);
};

std::string lower_case(std::string_view text);

std::optional<bool> parse_truth(std::string_view text);     // Also yes, no, on and off, in any case.
std::optional<double> parse_number(std::string_view text);  // Decimal and finite; may hold underscores.
// The digits of a whole number written without point or exponent, with its minus sign and no leading zeros.
std::optional<std::string> parse_digits(std::string_view text);
// The shortest text that JSON, YAML 1.1 and YAML 1.2 all read as this floating-point number.
std::string format_real(double number);

// Both expect `plain` values to be valid JSON.
std::string to_yaml(const Value& mapping);
std::string to_json(const Value& value, bool indented);

}  // namespace drover::config
