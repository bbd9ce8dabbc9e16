// The types that a key can have. Each function ties one to a variable.
#pragma once

#include <limits>

#include "config/config.h"
#include "config/device_config.h"
#include "config/table.h"

namespace drover::config {

struct Range {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  bool without_low = false;
  bool without_high = false;
};
constexpr Range any_number{.low = -std::numeric_limits<double>::infinity()};
constexpr Range not_negative{};
constexpr Range positive{.without_low = true};
constexpr Range zero_to_one{.high = 1};
constexpr Range zero_to_below_one{.high = 1, .without_high = true};

using TextMap = std::map<std::string, std::string>;

Field text(std::string& variable);
Field text(std::optional<std::string>& variable);
Field truth(bool& variable);
Field truth(std::optional<bool>& variable);
Field whole(int64_t& variable, int64_t least);
Field whole(std::optional<int64_t>& variable, int64_t least);
Field whole(uint64_t& variable);
Field number(double& variable, Range range);
Field number(std::optional<double>& variable, Range range);
Field bytes(std::optional<int64_t>& variable);
Field seconds(std::optional<double>& variable);
Field timeout(std::optional<double>& variable);  // Also takes a bare number of seconds.
Field date(std::optional<std::string>& variable);
Field text_list(std::vector<std::string>& variable);  // One text counts as a list of one.
Field whole_list(std::vector<int64_t>& variable, int64_t least);
Field number_list(std::vector<double>& variable);
Field text_map(TextMap& variable);
Field text_in_map(TextMap& variable, const std::string& name);
Field text_list_map(std::map<std::string, std::vector<std::string>>& variable);
Field free_mapping(JsonText& variable);
Field nested_mapping(const Table& table);

// Changed forms of a field.
Field share_or_count(Field number_field);             // From 1 up, only whole numbers.
Field unset_by(double sentinel, Field number_field);  // For the number that other trainers take as "unset".
Field keeping_empty_text(Field text_field);
Field unset_by_false(Field field);
Field written_if(Field field, const std::function<bool()>& is_written);
Field read_only(Field field);  // For a key whose variable another key writes.

// The values of a choice that are known, and refused.
struct Lacking {
  std::string_view words;  // Apart by spaces; a final `*` stands for any text.
  std::string_view remedy;
};

// An option is its name and then its other spellings, apart by spaces. Without `get`, the key has no variable.
Field choice_by_index(const std::vector<std::string_view>& options, Lacking lacking,
                      const std::function<void(size_t)>& set, const std::function<size_t()>& get);

// The options are in the order of the enumerators. Those beyond the last option are not written.
template <typename Enum>
Field choice(Enum& variable, const std::vector<std::string_view>& options, Lacking lacking = {}) {
  return choice_by_index(
      options, lacking, [&variable](size_t index) { variable = static_cast<Enum>(index); },
      [&variable] { return static_cast<size_t>(variable); });
}

inline Field toggle(Toggle& variable) { return choice(variable, {"auto", "true 1", "false 0"}); }

// A choice whose options all describe what Drover does anyway.
Field one_of(const std::vector<std::string_view>& options, Lacking lacking);

// For fields with a shape of their own.
Value text_value(std::string text);
std::string read_text(const Value& value);
// Expands a flag's word, and throws InputError for anything but a mapping.
Value read_as_mapping(const Value& value, Findings& findings);
// The items under the list's own key; a value that is no list counts as a list of one.
std::vector<Value> read_as_list(const Value& value, Findings& findings);

// A mapping whose entries keep their order. `field_of` ties a field to one value.
template <typename Entries, typename FieldOf>
Field mapping_to(Entries& entries, const FieldOf& field_of) {
  const auto read = [&entries, field_of](const Value& value, Findings& findings) {
    for (const Value& member : read_as_mapping(value, findings).items) {
      if (member.is_empty()) continue;
      field_of(entries.insert(entries.end(), typename Entries::value_type{member.key, {}})->second)
          .read(member, findings);
    }
  };
  const auto write = [&entries, field_of] {
    Value mapping{Value::Kind::mapping};
    for (auto& [name, value] : entries) mapping.add(name, field_of(value).write());
    return mapping;
  };
  typename Entries::value_type any;
  return {"mapping to " + field_of(any.second).type, read, write};
}

// Such a mapping, or one value, which then has the empty name.
template <typename Each, typename FieldOf>
Field one_or_by_name(std::map<std::string, Each>& entries, const FieldOf& field_of) {
  const Field named = mapping_to(entries, field_of);
  const auto read = [&entries, field_of, named](const Value& value, Findings& findings) {
    const bool has_names =
        value.kind == Value::Kind::mapping || (value.kind == Value::Kind::word && value.text.starts_with('{'));
    (has_names ? named : field_of(entries[""])).read(value, findings);
  };
  const auto write = [&entries, field_of, named] {
    return (entries.contains("") ? field_of(entries[""]) : named).write();
  };
  Each any;
  return {field_of(any).type + ", or a mapping to that", read, write};
}

}  // namespace drover::config
