// Reads `--key value`, `--key=value`, `--key`, `--no-key` and `--key.0.inner value`.
#include "config/flags.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/utf8.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

constexpr size_t max_path_length = 16;

bool is_flag(std::string_view word) { return word.starts_with("--"); }

// The item or member that `step` names, which is made if it is new.
Value& step_into(Value& parent, const std::string& step, const Place& flag, Findings& findings) {
  const bool is_index = step.size() < 10 && step.find_first_not_of("0123456789") == std::string::npos;
  parent = expanded(parent, findings);
  if (!parent.is_collection()) {
    parent = {is_index ? Value::Kind::list : Value::Kind::mapping, "", {}, parent.key, flag};
  }
  if (parent.kind == Value::Kind::mapping) {
    const auto found = std::ranges::find(parent.items, step, &Value::key);
    if (found != parent.items.end()) return *found;
    parent.add(step, {.place = flag});
    return parent.items.back();
  }
  const size_t count = parent.items.size();
  if (!is_index || std::stoul(step) > count) {
    throw InputError(flag, fmt::format("{} is a list, and has no entry {}", shown(parent.key), shown(step)),
                     fmt::format("Follow it with an entry's number, counted from 0; {} adds an entry", count));
  }
  if (std::stoul(step) == count) parent.items.push_back({.place = flag});
  return parent.items[std::stoul(step)];
}

// The spelling under which `root` already holds the key, so that a flag can change a part of its value.
std::string spelling_in(const Value& root, const Table& table, const std::string& name) {
  const Key* key = find_key(table, name);
  if (key == nullptr || key->stance != Key::Stance::applied) return name;
  const auto found =
      std::ranges::find_if(root.items, [&](const Value& member) { return find_key(table, member.key) == key; });
  return found == root.items.end() ? name : found->key;
}

void apply_flag(const Place& flag, const std::optional<std::string>& word, const Table& table, Value& root,
                Findings& findings) {
  std::string name = flag.file.substr(2);
  std::ranges::replace(name, '-', '_');
  Value value{Value::Kind::word, word.value_or(""), {}, "", flag};
  if (!word) {
    const bool negated = name.starts_with("no_");
    if (negated) name.erase(0, 3);
    value.kind = Value::Kind::bare_flag;
    value.text = negated ? "false" : "true";
  } else if (word->empty() || *word == "null" || *word == "~") {
    value = {.place = flag};
  }
  std::vector<std::string> path = split(name, '.');
  if (path.empty() || path.size() > max_path_length || std::ranges::count(path, "") > 0) {
    throw InputError(flag, "the flag names no key", "Write `--key value`, or `--key.inner value`");
  }
  if (!is_utf8(name) || !is_utf8(value.text)) throw InputError(flag, "the text is not UTF-8", "Give it as UTF-8");

  path.front() = spelling_in(root, table, path.front());
  Value* target = &root;
  for (const std::string& step : path) target = &step_into(*target, step, flag, findings);
  value.key = target->key;
  *target = std::move(value);
}

}  // namespace

bool flags_set(const std::vector<std::string>& words, std::string_view key) {
  return std::ranges::any_of(words, [&](const std::string& word) {
    std::string name = word.substr(0, word.find_first_of("=."));
    std::ranges::replace(name, '-', '_');
    return is_flag(word) && name.substr(2) == key;
  });
}

void apply_flags(const std::vector<std::string>& words, const Table& table, Value& root, Findings& findings) {
  Place flag{"the command line"};
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!is_flag(word)) {
      // After a flag, the stray word may be a piece of an access token.
      findings.refuse(
          flag,
          i == 0 ? shown(word.substr(0, word.find('='))) + " is not a flag" : "more than one value follows the flag",
          "Write `--key value`, with quotes around a value that has spaces, and a list as '[a, b]'");
      while (i + 1 < words.size() && !is_flag(words[i + 1])) ++i;
      continue;
    }
    const size_t name_end = word.find_first_of("=: ");
    flag = {word.substr(0, name_end)};
    std::optional<std::string> value;
    if (name_end != std::string::npos) {
      value = word.substr(name_end + 1);
    } else if (i + 1 < words.size() && !is_flag(words[i + 1])) {
      value = words[++i];
    }
    try {
      if (name_end != std::string::npos && word[name_end] != '=') {
        throw InputError(flag, "the flag and its value are one word", "Write `--key value` or `--key=value`");
      }
      apply_flag(flag, value, table, root, findings);
    } catch (const InputError& error) {
      findings.errors.push_back(error);
    }
  }
}

}  // namespace drover::config
