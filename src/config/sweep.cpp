#include "config/sweep.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

constexpr size_t most_runs = 9999;  // The folders' numbers have four digits.

std::string nested_text(const Value& value) {
  if (value.kind == Value::Kind::null || value.is_collection() ||
      (value.kind == Value::Kind::plain && (parse_number(value.text) || parse_truth(value.text))))
    return flow_text(value);
  return json_line(value.text);
}

// The settings that one key of the file chooses among.
std::vector<SweepRun> choices_of(const Value& member) {
  const bool is_paired = member.key == "_";
  if (member.kind != Value::Kind::list || member.items.empty()) {
    throw InputError(member.place, fmt::format("{} is not a list of the values to try", shown(member.key)),
                     is_paired ? "Write one `- {key: value, other_key: value}` for each pairing"
                               : "Write `key: [one, other]`. For a key within another, write `trl.beta: [0, 0.1]`");
  }
  std::vector<SweepRun> choices;
  for (Value item : member.items) {
    if (is_paired && item.kind != Value::Kind::mapping)
      throw InputError(item.place, "an entry of `_` is not a mapping", "Write `- {key: value, other_key: value}`");
    item.key = member.key;
    choices.push_back({is_paired ? item.items : std::vector{item}});
  }
  return choices;
}

}  // namespace

std::string flow_text(const Value& value) {
  if (value.kind == Value::Kind::null) return "null";
  if (!value.is_collection()) return value.text;
  std::vector<std::string> items;
  items.reserve(value.items.size());
  for (const Value& item : value.items)
    items.push_back((value.kind == Value::Kind::mapping ? json_line(item.key) + ": " : "") + nested_text(item));
  const std::string joined = fmt::to_string(fmt::join(items, ", "));
  return value.kind == Value::Kind::mapping ? "{" + joined + "}" : "[" + joined + "]";
}

std::vector<std::string> SweepRun::flags() const {
  std::vector<std::string> words;
  words.reserve(settings.size());
  for (const Value& setting : settings) words.push_back(fmt::format("--{}={}", setting.key, flow_text(setting)));
  return words;
}

std::string SweepRun::describe() const {
  std::vector<std::string> parts;
  parts.reserve(settings.size());
  for (const Value& setting : settings) parts.push_back(fmt::format("{} {}", setting.key, shown(flow_text(setting))));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::vector<SweepRun> read_sweep(const fs::path& file) {
  Findings findings;
  const Value root = read_yaml_file(file, findings);
  if (!findings.errors.empty()) throw InputError(findings.errors);
  if (root.kind != Value::Kind::mapping || root.items.empty())
    throw InputError({file.string()}, "the file has no keys to sweep",
                     "Write lines such as `learning_rate: [1e-4, 3e-4]`");
  std::vector<SweepRun> runs(1);
  for (const Value& member : root.items) {
    const std::vector<SweepRun> choices = choices_of(member);
    if (runs.size() * choices.size() > most_runs)
      throw InputError(member.place, fmt::format("the sweep has over {} runs", most_runs),
                       "Pair some of its keys under `_`, or try fewer values");
    for (const SweepRun& so_far : std::exchange(runs, {})) {
      for (const SweepRun& choice : choices) {
        std::vector<Value>& settings = runs.emplace_back(so_far).settings;
        for (const Value& setting : choice.settings) {
          if (std::ranges::count(settings, setting.key, &Value::key) > 0)
            throw InputError(setting.place,
                             fmt::format("{} has a list of its own, and is also under `_`", shown(setting.key)),
                             "Keep one of them");
          settings.push_back(setting);
        }
      }
    }
  }
  return runs;
}

}  // namespace drover::config
