// The key table as text for --help, and as the reference page.
#include <fmt/format.h>

#include "config/keys.h"
#include "config/load.h"

namespace drover::config {
namespace {

constexpr std::string_view introduction = R"(# Config reference

A run is described by one YAML file. `drover config FILE` checks it and prints the resolved settings. This page is
generated from the key table in `src/config`.

## How values are read

- A key's type decides how its value is read: `1e-5` is a number, and `no` is text where text is wanted. In a mapping
  with no fixed keys, such as `chat_template_kwargs`, quotes keep text from becoming a number or a boolean.
- An empty value or `null` leaves a key unset. A single string counts as a list of one. Relative paths start at the
  working directory. Anchors and `<<` merge keys work.
- A key is applied, [ignored with a note](#ignored-keys), or [rejected](#rejected-keys). An unknown key is an error,
  unless it is empty or `false`. For a typo, a misplaced key, or a name from `transformers`, TRL or LlamaFactory, the
  message suggests the right key. All problems are listed at once, each with its line.

Any key can follow the file as a flag, which overrides it:

| Form | Example |
|---|---|
| A value | `--learning-rate 1e-4`, `--learning_rate=1e-4` |
| True, false | `--sample-packing`, `--no-sample-packing` |
| Unset | `--warmup-steps=` |
| A list or mapping | `--lora-target-modules '[q_proj, v_proj]'` |
| A part of one | `--datasets.0.path data.jsonl`, `--special-tokens.eos-token '</s>'` |
)";

// One applied key, ready to print.
struct Entry {
  std::string_view area;
  std::string name;
  std::string type;
  std::string default_value;
  std::string meaning;
};

struct Listing {
  std::vector<Entry> applied;
  std::string noted_rows;
  std::string refused_rows;
};

std::string in_backticks(std::string_view words, const std::string& prefix = "") {
  std::string text;
  for (const std::string& word : split(words)) text += fmt::format("{}`{}{}`", text.empty() ? "" : ", ", prefix, word);
  return text;
}

Entry describe(const Key& key, std::string_view area, const std::string& prefix) {
  Entry entry{area, prefix + std::string(key.name()), key.field.type, "", std::string(key.meaning)};
  const Value value = key.field.write ? key.field.write() : Value{};
  if (!value.is_empty() && value.kind != Value::Kind::mapping) {
    entry.default_value = value.is_collection() ? to_json(value, false) : value.text;
  }
  if (key.condition.holds) entry.meaning += fmt::format(" Needs {}.", key.condition.needs);
  if (key.names != key.name()) {
    entry.meaning += fmt::format(" Also spelt {}.", in_backticks(key.names.substr(key.name().size() + 1)));
  }
  return entry;
}

void list_keys(const Table& table, std::string_view outer_area, const std::string& prefix, Listing& listing) {
  for (const Key& key : table) {
    const std::string_view area = key.area.empty() ? outer_area : key.area;
    if (key.stance == Key::Stance::noted) {
      listing.noted_rows += fmt::format("| {} | {} |\n", in_backticks(key.names, prefix), key.meaning);
    } else if (key.stance == Key::Stance::refused) {
      const std::string otherwise =
          key.condition.holds ? fmt::format(" Without {}, it is ignored with a note.", key.condition.needs) : "";
      listing.refused_rows += fmt::format("| {} | {} | {}.{} |\n", in_backticks(key.names, prefix),
                                          in_backticks(key.idle_values), key.meaning, otherwise);
    } else {
      listing.applied.push_back(describe(key, area, prefix));
      if (!key.field.nested) continue;
      const std::string inner_prefix = listing.applied.back().name + (key.field.type.starts_with("list") ? ".N." : ".");
      key.field.nested([&](const Table& inner) { list_keys(inner, area, inner_prefix, listing); });
    }
  }
}

Listing list_all_keys() {
  Draft defaults;
  DatasetConfig dataset;
  Listing listing;
  list_keys(config_keys(defaults), "", "", listing);
  list_keys(dataset_keys(dataset), "", "datasets.N.", listing);
  return listing;
}

std::string wrapped(const std::string& text, size_t indent) {
  constexpr size_t width = 100;
  std::string lines;
  size_t column = 0;
  for (std::string& word : split(text)) {
    std::erase(word, '`');
    if (column > 0 && column + 1 + word.size() > width) {
      lines += '\n';
      column = 0;
    }
    const size_t gap = column == 0 ? indent : 1;
    lines.append(gap, ' ').append(word);
    column += gap + word.size();
  }
  return lines + '\n';
}

}  // namespace
}  // namespace drover::config

namespace drover::config {

std::string config_help() {
  std::string help =
      "Config keys. Each is also a flag, which overrides the file: --learning-rate 1e-4, "
      "--sample-packing,\n--no-sample-packing, --datasets.0.path data.jsonl, --lora-target-modules '[q_proj, "
      "v_proj]'.\n";
  std::string_view area;
  for (const Entry& entry : list_all_keys().applied) {
    if (entry.area != area) help += fmt::format("\n{}:\n", area = entry.area);
    const std::string default_value = entry.default_value.empty() ? "" : "; default " + entry.default_value;
    help += wrapped(fmt::format("{} ({}{})", entry.name, entry.type, default_value), 2);
    help += wrapped(entry.meaning, 6);
  }
  return help;
}

std::vector<std::string> config_key_names() {
  Draft draft;
  std::vector<std::string> names;
  for (const Key& key : config_keys(draft)) {
    if (key.stance == Key::Stance::applied) names.emplace_back(key.name());
  }
  return names;
}

std::string config_reference() {
  const Listing listing = list_all_keys();
  std::string page(introduction);
  std::string_view area;
  for (const Entry& entry : listing.applied) {
    if (entry.area != area) {
      page += fmt::format("\n## {}\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n", area = entry.area);
    }
    const std::string default_value = entry.default_value.empty() ? "" : "`" + entry.default_value + "`";
    page += fmt::format("| `{}` | {} | {} | {} |\n", entry.name, entry.type, default_value, entry.meaning);
  }
  page +=
      "\n## Ignored keys\n\nThese cannot change the result, so a run ignores them with a note. A `*` stands for any "
      "text.\nPlugins other than the two below are rejected.\n\n| Keys | Why they have no effect |\n|---|---|\n";
  page += listing.noted_rows;
  page +=
      "\n## Rejected keys\n\nThis version does not support these. They are accepted only when they are turned off: "
      "empty, `false`\nor a value listed here.\n\n| Keys | Also accepted | Remedy |\n|---|---|---|\n";
  return page + listing.refused_rows;
}

}  // namespace drover::config
