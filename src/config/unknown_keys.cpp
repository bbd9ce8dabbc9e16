#include "config/unknown_keys.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/suggestions.h"
#include "base/words.h"
#include "config/keys.h"
#include "config/other_names.h"

namespace drover::config {
namespace {

struct Advice {
  std::string remedy;
  bool false_asks_for_something = false;
};

std::vector<std::string> spellings_in(const Table& table) {
  std::vector<std::string> names;
  for (const Key& key : table) std::ranges::move(split(key.names), std::back_inserter(names));
  std::erase_if(names, [](const std::string& name) { return name.find('*') != std::string::npos; });
  return names;
}

// `path` is as in a flag, such as `datasets.0.path`.
std::string point_to(const std::string& path, const Value& member) {
  const std::vector<std::string> steps = split(path, '.');
  if (steps.size() == 1) return fmt::format("Did you mean `{}`?", path);
  if (member.is_from_flag()) return fmt::format("Did you mean `--{}`?", path);
  std::string place;
  for (size_t index = steps.size() - 1; index-- > 0;)
    place += steps[index] == "0" ? " in an entry" : fmt::format(" under `{}`", steps[index]);
  return fmt::format("Write it as `{}`{}", steps.back(), place);
}

// A key that is not applied is never suggested. Its own remedy is.
std::string remedy_of_unapplied(const Key& key) {
  return key.stance == Key::Stance::refused ? std::string(key.meaning) : fmt::format("Remove it: {}", key.meaning);
}

bool is_on_by_default(const Key& key) { return key.field.write && key.field.write().text == "true"; }

std::optional<Advice> advise_on_other_name(const std::string& name, const Value& member) {
  for (const OtherName& other : other_names()) {
    if (std::ranges::count(split(other.names), name) == 0) continue;
    return Advice{other.key.empty() ? std::string(other.remedy) : point_to(std::string(other.key), member),
                  other.false_asks_for_something};
  }
  return std::nullopt;
}

// Looks in `table`, whose keys' paths start with `prefix`, and in the mappings inside it. `name` may be a whole path.
std::optional<Advice> find_under(const Table& table, const std::string& prefix, const std::string& name,
                                 const Value& member) {
  const std::string own_name = name.starts_with(prefix) ? name.substr(prefix.size()) : name;
  if (const Key* key = find_key(table, own_name); key != nullptr && !prefix.empty()) {
    if (key->stance != Key::Stance::applied) return Advice{remedy_of_unapplied(*key)};
    return Advice{point_to(prefix + own_name, member), is_on_by_default(*key)};
  }
  std::optional<Advice> found;
  for (const Key& key : table) {
    if (found || !key.field.nested) continue;
    const std::string inner =
        fmt::format("{}{}{}", prefix, key.name(), key.field.type.starts_with("list") ? ".0." : ".");
    key.field.nested([&](const Table& rows) { found = find_under(rows, inner, name, member); });
  }
  return found;
}

std::optional<Advice> advise_at_top_level(const std::string& name, const Value& member, const Table& top_level) {
  if (std::optional<Advice> advice = advise_on_other_name(name, member)) return advice;
  DatasetConfig dataset;
  if (std::optional<Advice> advice = find_under(dataset_keys(dataset), "datasets.0.", name, member)) return advice;
  return find_under(top_level, "", name, member);
}

std::optional<Advice> advise_inside_mapping(const std::string& name, const Value& member, const Table& top_level) {
  const auto other = std::ranges::find_if(other_names(), [&](const OtherName& row) {
    return !row.key.empty() && std::ranges::count(split(row.names), name) > 0;
  });
  const std::string ours = other == other_names().end() ? name : std::string(other->key);
  const Key* key = find_key(top_level, ours);
  if (key == nullptr) return advise_at_top_level(name, member, top_level);
  if (key->stance != Key::Stance::applied) return Advice{remedy_of_unapplied(*key)};
  return Advice{member.is_from_flag() ? fmt::format("Did you mean `--{}`?", ours)
                                      : fmt::format("Write it as `{}` at the top level, without indentation", ours),
                is_on_by_default(*key)};
}

Advice advise(const Table& table, const std::string& name, const Value& member) {
  Draft defaults;
  const Table top_level = config_keys(defaults);
  const bool is_top_level = find_key(table, "base_model") != nullptr;
  if (find_key(table, name) == nullptr) {
    const auto advise_here = is_top_level ? advise_at_top_level : advise_inside_mapping;
    if (const std::optional<Advice> advice = advise_here(name, member, top_level)) return *advice;
  }
  std::vector<std::string> names = spellings_in(table);
  for (const OtherName& other : is_top_level ? other_names() : std::span<const OtherName>())
    std::ranges::move(split(other.names), std::back_inserter(names));
  const std::optional<std::string> meant = slip_of(name, names);
  if (!meant) return {"Remove it. `drover config --help` lists the keys"};
  const Key* key = find_key(table, *meant);
  if (key == nullptr) return advise_on_other_name(*meant, member).value();
  return {key->stance == Key::Stance::refused ? std::string(key->meaning) : point_to(*meant, member)};
}

// A slip in the name of a key that is on by default must not pass for a feature that is switched off.
bool is_near_applied_key(const Table& table, const std::string& name) {
  const std::string nearest = nearest_name(name, spellings_in(table));
  return edit_distance(name, nearest) <= 2 && find_key(table, nearest)->stance == Key::Stance::applied;
}

}  // namespace

void report_unknown(const Table& table, const Value& member, Findings& findings) {
  constexpr size_t longest_name = 64;
  std::string name = lower_case(member.key.substr(0, longest_name));
  std::ranges::replace(name, '-', '_');
  const Advice advice = advise(table, name, member);
  const bool is_off = member.is_empty() || (parse_truth(member.text) == false && !advice.false_asks_for_something &&
                                            !is_near_applied_key(table, name));
  if (is_off && !member.is_from_flag()) {
    findings.note(member.place,
                  fmt::format("{} is not a known key, and is ignored because it is empty or off", shown(member.key)));
  } else {
    findings.refuse(member.place, fmt::format("{} is not a known key", shown(member.key)), advice.remedy);
  }
}

}  // namespace drover::config
