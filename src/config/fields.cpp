// Reads and writes a value of each type.
#include "config/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/dates.h"
#include "base/suggestions.h"
#include "config/amounts.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

// Whole numbers up to here are exact as doubles.
constexpr int64_t max_number = 1'000'000'000'000'000;

InputError wrong_value(const Value& value, std::string_view remedy) {
  const std::string found = value.kind == Value::Kind::list        ? "cannot be a list"
                            : value.kind == Value::Kind::mapping   ? "cannot be a mapping"
                            : value.kind == Value::Kind::null      ? "has an empty entry"
                            : value.kind == Value::Kind::bare_flag ? "needs a value"
                                                                   : "cannot be " + shown(value.text);
  return {value.place, fmt::format("{} {}", shown(value.key), found), remedy};
}

Value plain_value(std::string text) { return {Value::Kind::plain, std::move(text)}; }
Value to_value(const std::string& text) { return text_value(text); }
Value to_value(bool truth) { return plain_value(truth ? "true" : "false"); }
Value to_value(int64_t number) { return plain_value(std::to_string(number)); }
Value to_value(uint64_t number) { return plain_value(std::to_string(number)); }
Value to_value(double number) {
  std::string text = format_real(number);
  if (text.ends_with(".0")) text.resize(text.size() - 2);
  return plain_value(std::move(text));
}

template <typename T>
Value to_value(const std::vector<T>& items) {
  Value list{Value::Kind::list};
  for (const T& item : items) list.items.push_back(to_value(item));
  return list;
}

template <typename T>
Value to_value(const std::map<std::string, T>& members) {
  Value mapping{Value::Kind::mapping};
  for (const auto& [name, member] : members) mapping.add(name, to_value(member));
  return mapping;
}

template <typename T>
Value to_value(const std::optional<T>& variable) {
  return variable ? to_value(*variable) : Value{};
}

template <typename Variable, typename Read>
Field scalar(std::string type, Variable& variable, const Read& read) {
  return {std::move(type), [&variable, read](const Value& value, Findings&) { variable = read(value); },
          [&variable] { return to_value(variable); }};
}

bool read_truth(const Value& value) {
  if (value.text == "1" || value.text == "0") return value.text == "1";
  if (const auto truth = parse_truth(value.text)) return *truth;
  throw wrong_value(value, "Write true or false");
}

template <typename Variable>
Field whole_field(Variable& variable, int64_t least) {
  return scalar(fmt::format("whole number, at least {}", least), variable, [least](const Value& value) {
    const auto number = parse_number(value.text);
    if (!number || *number != std::floor(*number) || *number < static_cast<double>(least)) {
      throw wrong_value(value, fmt::format("Write a whole number, at least {}", least));
    }
    if (*number > max_number) throw wrong_value(value, "Write a smaller number");
    return static_cast<int64_t>(*number);
  });
}

template <typename Variable>
Field number_field(Variable& variable, Range range) {
  std::string type = fmt::format("number, {} {}", range.without_low ? "above" : "at least", range.low);
  if (!std::isfinite(range.low)) type = "number";
  if (std::isfinite(range.high))
    type += fmt::format(" and {} {}", range.without_high ? "below" : "at most", range.high);
  return scalar(type, variable, [range, type](const Value& value) {
    const auto number = parse_number(value.text);
    if (!number || *number < range.low || *number > range.high || (range.without_low && *number == range.low) ||
        (range.without_high && *number == range.high)) {
      throw wrong_value(value, "Write a " + type);
    }
    if (std::abs(*number) > max_number) throw wrong_value(value, "Write a smaller number");
    return *number + 0.0;  // Turns -0 into 0.
  });
}

// `parse` gives an optional, and `spell` the text that parses to its argument.
template <typename Variable, typename Parse, typename Spell>
Field parsed_text(const std::string& type, Variable& variable, const Parse& parse, const Spell& spell) {
  const auto read = [&variable, parse, type](const Value& value, Findings&) {
    variable = parse(value.text);
    if (!variable) throw wrong_value(value, "Write a " + type);
  };
  return {type, read, [&variable, spell] { return variable ? text_value(spell(*variable)) : Value{}; }};
}

std::vector<std::string> read_text_list(const Value& value, Findings& findings) {
  std::vector<std::string> texts;
  for (const Value& item : read_as_list(value, findings)) {
    if (item.is_empty()) throw wrong_value({.key = item.key, .place = item.place}, "Fill it in or remove it");
    texts.push_back(read_text(item));
  }
  return texts;
}

void put_text(TextMap& variable, const std::string& name, const Value& value) {
  const std::string text = read_text(value);
  if (variable.emplace(name, text).first->second == text) return;
  throw InputError(value.place, fmt::format("{} is set in two ways", shown(name)), "Remove one of them");
}

// With no type to go by, unquoted text that reads as a number or a truth value is one.
Value with_json_types(const Value& written, Findings& findings) {
  Value value = expanded(written, findings);
  for (Value& item : value.items) item = with_json_types(item, findings);
  if (value.kind == Value::Kind::quoted && lower_case(value.text) == "false") {
    findings.note(value.place,
                  fmt::format("{} in quotes is text, which a template treats as true. For false, remove the quotes",
                              shown(value.text)));
  }
  if (value.is_collection() || value.kind == Value::Kind::null || value.kind == Value::Kind::quoted) return value;
  value.kind = Value::Kind::plain;
  if (const auto truth = parse_truth(value.text)) {
    value.text = to_value(*truth).text;
  } else if (const auto number = parse_number(value.text)) {
    value.text = parse_digits(value.text).value_or(format_real(*number));
  } else if (const std::string word = lower_case(value.text); word.ends_with(".inf") || word == ".nan") {
    throw wrong_value(value, "Write a finite number, or put the text in quotes");
  } else {
    value.kind = Value::Kind::quoted;
  }
  return value;
}

size_t read_choice(const Value& value, const std::vector<std::string_view>& options, Lacking lacking,
                   const std::string& type) {
  const std::string word = lower_case(value.text);
  std::vector<std::string> known;
  for (size_t index = 0; index < options.size(); ++index) {
    for (const std::string& spelling : split(options[index])) {
      if (word == spelling || (parse_truth(word) && parse_truth(word) == parse_truth(spelling))) return index;
      known.push_back(spelling);
    }
  }
  if (value.is_collection() || value.kind == Value::Kind::bare_flag) throw wrong_value(value, "Write " + type);
  const std::optional<std::string> meant = slip_of(word, known);
  const bool is_lacking = std::ranges::any_of(split(lacking.words), [&](std::string_view pattern) {
    return pattern.ends_with('*') ? !meant && word.starts_with(pattern.substr(0, pattern.size() - 1)) : word == pattern;
  });
  if (is_lacking) {
    throw InputError(value.place,
                     fmt::format("{} is not supported by this version", shown(value.key + ": " + value.text)),
                     lacking.remedy);
  }
  throw wrong_value(value, meant ? fmt::format("Did you mean `{}`?", *meant) : "Write " + type);
}

}  // namespace

Value text_value(std::string text) { return {Value::Kind::quoted, std::move(text)}; }

std::string read_text(const Value& value) {
  if (value.kind == Value::Kind::bare_flag) throw wrong_value(value, "Write it after the flag");
  if (value.is_collection()) {
    throw wrong_value(value, "Write one string, in quotes if it starts with `[` or `{` or contains `: `");
  }
  if (value.text.find('\0') != std::string::npos) {
    throw InputError(value.place, fmt::format("{} holds a NUL character", shown(value.key)), "Remove it");
  }
  return value.text;
}

Value read_as_mapping(const Value& value, Findings& findings) {
  Value mapping = expanded(value, findings);
  if (mapping.kind != Value::Kind::mapping) throw wrong_value(mapping, "Write a mapping, such as {key: value}");
  return mapping;
}

std::vector<Value> read_as_list(const Value& value, Findings& findings) {
  Value list = expanded(value, findings);
  if (list.kind != Value::Kind::list) return {list};
  for (Value& item : list.items) item.key = value.key;
  return std::move(list.items);
}

Field text(std::string& variable) { return scalar("text", variable, read_text); }
Field text(std::optional<std::string>& variable) { return scalar("text", variable, read_text); }
Field truth(bool& variable) { return scalar("true or false", variable, read_truth); }
Field truth(std::optional<bool>& variable) { return scalar("true or false", variable, read_truth); }
Field whole(int64_t& variable, int64_t least) { return whole_field(variable, least); }
Field whole(std::optional<int64_t>& variable, int64_t least) { return whole_field(variable, least); }
Field number(double& variable, Range range) { return number_field(variable, range); }
Field number(std::optional<double>& variable, Range range) { return number_field(variable, range); }

Field whole(uint64_t& variable) {
  return scalar("whole number, at least 0", variable, [](const Value& value) {
    const std::string digits = parse_digits(value.text).value_or("");
    uint64_t number = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc()) return number;
    throw wrong_value(value, "Write a whole number in digits, at least 0 and below 2^64");
  });
}

Field bytes(std::optional<int64_t>& variable) {
  return parsed_text("size, such as `6GiB`", variable, &parse_bytes, &spell_bytes);
}

Field seconds(std::optional<double>& variable) {
  return parsed_text("time, such as `7h` or `180min`", variable, &parse_seconds, &spell_seconds);
}

Field timeout(std::optional<double>& variable) {
  Field field = seconds(variable);
  field.type = "seconds, or a time such as `30min`";
  field.read = [read = field.read](Value value, Findings& findings) {
    if (parse_number(value.text)) value.text += "s";
    read(value, findings);
  };
  return field;
}

Field date(std::optional<std::string>& variable) {
  const auto parse = [](const std::string& text) {
    const std::optional<std::tm> moment = parse_date(text);
    return moment ? std::optional(format_date(*moment)) : std::nullopt;
  };
  return parsed_text("date, such as `2025-03-01` or `2025-03-01 14:05:00`", variable, parse, std::identity());
}

Field text_list(std::vector<std::string>& variable) {
  return {"list of text", [&](const Value& value, Findings& findings) { variable = read_text_list(value, findings); },
          [&] { return to_value(variable); }};
}

Field whole_list(std::vector<int64_t>& variable, int64_t least) {
  const auto read = [&variable, least](const Value& value, Findings& findings) {
    for (const Value& item : read_as_list(value, findings)) whole(variable.emplace_back(), least).read(item, findings);
  };
  return {"list of whole numbers", read, [&] { return to_value(variable); }};
}

Field number_list(std::vector<double>& variable) {
  const auto read = [&variable](const Value& value, Findings& findings) {
    for (const Value& item : read_as_list(value, findings))
      number(variable.emplace_back(), any_number).read(item, findings);
  };
  return {"list of numbers", read, [&] { return to_value(variable); }};
}

Field text_map(TextMap& variable) {
  const auto read = [&](const Value& value, Findings& findings) {
    for (const Value& member : read_as_mapping(value, findings).items) {
      if (!member.is_empty()) put_text(variable, member.key, member);
    }
  };
  return {"mapping to text", read, [&] { return to_value(variable); }};
}

Field text_in_map(TextMap& variable, const std::string& name) {
  return {"text", [&variable, name](const Value& value, Findings&) { put_text(variable, name, value); },
          [&variable, name] { return variable.contains(name) ? text_value(variable.at(name)) : Value{}; }};
}

Field text_list_map(std::map<std::string, std::vector<std::string>>& variable) {
  const auto read = [&](const Value& value, Findings& findings) {
    for (const Value& member : read_as_mapping(value, findings).items) {
      if (!member.is_empty()) variable[member.key] = read_text_list(member, findings);
    }
    std::erase_if(variable, [](const auto& entry) { return entry.second.empty(); });
  };
  return {"mapping to lists of text", read, [&] { return to_value(variable); }};
}

Field free_mapping(JsonText& variable) {
  const auto read = [&](const Value& value, Findings& findings) {
    variable.text = to_json(with_json_types(read_as_mapping(value, findings), findings), false);
  };
  const auto write = [&] {
    Findings findings;
    return with_json_types(read_yaml(variable.text, {}, findings), findings);
  };
  return {"mapping", read, write};
}

Field nested_mapping(const Table& table) {
  const auto read = [table](const Value& value, Findings& findings) {
    read_mapping(table, read_as_mapping(value, findings), findings);
  };
  return {"mapping", read, [table] { return write_mapping(table); }, [table](const auto& visit) { visit(table); }};
}

Field unset_by_false(Field field) {
  field.leaves_unset = [](const Value& value) { return asks_for_nothing(value); };
  return field;
}

Field written_if(Field field, const std::function<bool()>& is_written) {
  field.write = [is_written, write = field.write] { return is_written() ? write() : Value{}; };
  return field;
}

Field share_or_count(Field field) {
  field.type = "fraction or whole number";
  field.read = [read = std::move(field.read)](const Value& value, Findings& findings) {
    if (const auto number = parse_number(value.text); number && *number > 1 && *number != std::floor(*number)) {
      throw wrong_value(value, "Write a fraction below 1, or a whole number");
    }
    read(value, findings);
  };
  return field;
}

Field unset_by(double sentinel, Field field) {
  field.read = [sentinel, read = std::move(field.read)](const Value& value, Findings& findings) {
    if (parse_number(value.text) != sentinel) read(value, findings);
  };
  return field;
}

Field keeping_empty_text(Field field) {
  field.keeps_empty_text = true;
  return field;
}

Field read_only(Field field) {
  field.write = nullptr;
  return field;
}

Field choice_by_index(const std::vector<std::string_view>& options, Lacking lacking,
                      const std::function<void(size_t)>& set, const std::function<size_t()>& get) {
  std::vector<std::string> names;
  Field field;
  for (size_t index = 0; index < options.size(); ++index) {
    names.push_back(split(options[index]).front());
    field.type += fmt::format("{}`{}`", index == 0 ? "" : index + 1 < options.size() ? ", " : " or ", names.back());
  }
  field.read = [options, lacking, set, type = field.type](const Value& value, Findings&) {
    set(read_choice(value, options, lacking, type));
  };
  if (!get) return field;
  field.write = [names, get] {
    if (get() >= names.size()) return Value{};
    const std::string& name = names[get()];
    return name == "true" || name == "false" ? plain_value(name) : text_value(name);
  };
  return field;
}

Field one_of(const std::vector<std::string_view>& options, Lacking lacking) {
  return choice_by_index(options, lacking, [](size_t) {}, nullptr);
}

}  // namespace drover::config
