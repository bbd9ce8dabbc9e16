// Applies, notes or refuses each key of a mapping.
#include "config/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "config/unknown_keys.h"

namespace drover::config {
namespace {

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  return name.size() >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

// Of two spellings of one key, a flag wins over the file; otherwise they must agree.
void add_given(const Key& key, const Value& member, Given& given, Findings& findings) {
  const auto [entry, is_new] = given.emplace(key.name(), member);
  Value& first = entry->second;
  if (is_new) return;
  if (member.is_from_flag() || first.is_empty()) {
    first = member;
  } else if (!member.is_empty() && (member.text != first.text || member.is_collection())) {
    findings.refuse(member.place,
                    fmt::format("`{}` is the same key as `{}` at {}", member.key, first.key, first.place.str()),
                    "Remove one of them");
  }
}

// Returns whether the value differs from the default.
bool read_field(const Field& field, const Value& value, Findings& findings) {
  const std::string before = field.write ? to_json(field.write(), false) : "";
  try {
    field.read(value, findings);
  } catch (const InputError& error) {
    findings.errors.push_back(error);
    return false;
  }
  return !field.write || to_json(field.write(), false) != before;
}

void judge(const Key& key, const Value& member, Findings& findings) {
  const Condition& condition = key.condition;
  const std::string name = shown(member.key);
  if (condition.holds && !condition.holds()) {
    if (condition.only_noted) {
      findings.note(member.place, fmt::format("{} has no effect on training without {}", name, condition.needs));
    } else {
      findings.refuse(member.place, fmt::format("{} applies only with {}", name, condition.needs),
                      "Remove the key, or change that setting");
    }
  } else if (key.stance == Key::Stance::noted) {
    findings.note(member.place, fmt::format("{} has no effect: {}", name, key.meaning));
  } else if (key.stance == Key::Stance::refused) {
    findings.refuse(member.place, fmt::format("{} is not supported by this version", name), key.meaning);
  }
}

}  // namespace

Condition used_by(std::string_view needs, std::function<bool()> holds) {
  return {needs, std::move(holds), /*only_noted=*/true, /*hides_key=*/true};
}

Key noted(std::string_view names, std::string_view reason) {
  return {.names = names, .meaning = reason, .stance = Key::Stance::noted};
}

Key refused(std::string_view names, std::string_view remedy, std::string_view idle_values) {
  return {.names = names, .meaning = remedy, .stance = Key::Stance::refused, .idle_values = idle_values};
}

void append(Table& table, std::string_view area, Table rows) {
  for (Key& row : rows) {
    row.area = area;
    table.push_back(std::move(row));
  }
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; !text.empty() && start <= text.size(); start += parts.back().size() + 1) {
    parts.emplace_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

const Key* find_key(const Table& table, std::string_view spelling) {
  for (const Key& key : table) {
    for (const std::string& pattern : split(key.names)) {
      if (matches(pattern, spelling)) return &key;
    }
  }
  return nullptr;
}

bool asks_for_nothing(const Value& value, std::string_view idle_values) {
  if (value.is_collection()) {
    return std::ranges::all_of(value.items, [&](const Value& item) { return asks_for_nothing(item, idle_values); });
  }
  if (value.text.empty() || value.text == "[]" || value.text == "{}" || parse_truth(value.text) == false) return true;
  const auto number = parse_number(value.text);
  return std::ranges::any_of(split(idle_values), [&](const std::string& idle) {
    return idle == lower_case(value.text) || (number && number == parse_number(idle));
  });
}

Given read_mapping(const Table& table, const Value& mapping, Findings& findings) {
  Given given;
  for (const Value& member : mapping.items) {
    const Key* key = find_key(table, member.key);
    if (key != nullptr && key->stance == Key::Stance::applied) add_given(*key, member, given, findings);
  }
  std::erase_if(given, [&](const auto& entry) {
    const Value& value = entry.second;
    const Field& field = find_key(table, value.key)->field;
    if (value.is_empty()) return !(value.kind == Value::Kind::quoted && field.keeps_empty_text);
    return field.leaves_unset != nullptr && field.leaves_unset(value);
  });

  std::vector<std::pair<const Key*, const Value*>> asking;
  for (const Value& member : mapping.items) {
    const Key* key = find_key(table, member.key);
    if (key == nullptr) {
      report_unknown(table, member, findings);
    } else if (key->stance == Key::Stance::applied) {
      const auto chosen = given.find(key->name());
      if (chosen == given.end() || chosen->second.key != member.key) continue;
      if (read_field(key->field, member, findings)) asking.emplace_back(key, &member);
    } else if (key->stance == Key::Stance::noted ? !member.is_empty() : !asks_for_nothing(member, key->idle_values)) {
      if (!key->field.read || read_field(key->field, member, findings)) asking.emplace_back(key, &member);
    }
  }
  for (const auto& [key, member] : asking) judge(*key, *member, findings);
  return given;
}

Value write_mapping(const Table& table) {
  Value mapping{Value::Kind::mapping};
  for (const Key& key : table) {
    const Condition& condition = key.condition;
    const bool is_conditional = condition.holds && (!condition.only_noted || condition.hides_key);
    if (!key.field.write || (is_conditional && !condition.holds())) continue;
    Value value = key.field.write();
    if (value.kind == Value::Kind::quoted || !value.is_empty()) mapping.add(std::string(key.name()), std::move(value));
  }
  return mapping;
}

}  // namespace drover::config
