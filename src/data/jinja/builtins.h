// Filters, tests, methods and global functions: how they are found, and how they get their arguments.
#pragma once

#include <array>
#include <ctime>
#include <list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "data/jinja/error.h"
#include "data/jinja/unicode.h"
#include "data/jinja/value.h"

namespace drover::data::jinja {

// What all the calls of one rendering share.
struct Run {
  std::tm now{};
  Budget budget;
  std::list<Dict> namespaces;
  int depth = 0;
};

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // Unset if the argument is required.
};

struct Call {
  Run& run;
  std::string_view name;
  Value self;  // The input of a filter or a test, or the object of a method.
  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> keywords;

  Budget& budget() const { return run.budget; }

  // Matches the arguments to `parameters` as Python does.
  template <size_t count>
  std::array<Value, count> bind(const Parameter (&parameters)[count]) const {
    std::array<Value, count> values;
    bind_into(parameters, values);
    return values;
  }
  Value only_argument(std::string_view parameter) const { return bind({{parameter}})[0]; }
  void expect_no_arguments() const { bind_into({}, {}); }

 private:
  void bind_into(std::span<const Parameter> parameters, std::span<Value> values) const;
};

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};

const NamedBuiltin* find_builtin(std::span<const NamedBuiltin> table, std::string_view name);
// Whether `name` is one of the words, which single spaces separate.
bool is_among(std::string_view name, std::string_view words);

// These give null for a name that Jinja does not know either, and refuse one that is not implemented.
Builtin find_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
std::optional<Value> find_function(std::string_view name);
std::optional<Value> find_method(const Value& object, const Value& name);
std::span<const NamedBuiltin> string_methods();

// Shared by filters and methods.
int64_t truncate_to_integer(const Value& number);
List entries_as_pairs(const Dict& dict, List::Kind kind, Budget& budget);
Text join_texts(const std::vector<Value>& items, const Text& separator, Budget& budget);
Value strip_text(const Value& text, const Value& characters, bool left, bool right, Budget& budget);
Value replace_text(const Value& text, const Value& old_part, const Value& new_part, int64_t count, Budget& budget);
Value recase_text(const Value& text, Casing casing, Budget& budget);
std::vector<Value> split_lines(const Value& text, bool keep_ends, Budget& budget);
bool has_only_case(std::string_view text, bool upper, Budget& budget);

}  // namespace drover::data::jinja
