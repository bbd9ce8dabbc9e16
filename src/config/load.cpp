// The steps of loading: the file, the flags over it, each key by the table, then the rules across keys.
#include "config/load.h"

#include <algorithm>

#include "config/flags.h"
#include "config/keys.h"
#include "config/resolve.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

Value read_settings(const std::optional<fs::path>& file, Findings& findings) {
  Value root = file ? read_yaml_file(*file, findings) : Value{};
  if (root.kind != Value::Kind::mapping && root.kind != Value::Kind::null) {
    throw InputError(root.place, "the file does not hold keys and values",
                     "Write one `key: value` on each line, with a space after the colon");
  }
  root.kind = Value::Kind::mapping;
  return root;
}

Value resolved_settings(const Config& settings) {
  Draft draft{settings};
  return write_mapping(config_keys(draft));
}

}  // namespace

LoadedConfig load_config(const std::optional<fs::path>& file, const std::vector<std::string>& flags) {
  Findings findings;
  Draft draft;
  draft.file = file ? file->string() : "";
  const Table table = config_keys(draft);
  Value root = read_settings(file, findings);
  apply_flags(flags, table, root, findings);
  // The objective decides which keys under `trl` apply.
  std::ranges::stable_partition(root.items, [](const Value& member) { return member.key != "trl"; });
  for (const auto& [name, value] : read_mapping(table, root, findings)) draft.places[name] = value.place;
  for (const Value& member : root.items) {
    const Key* key = find_key(table, member.key);
    if (key != nullptr && key->stance == Key::Stance::noted && !member.is_empty())
      draft.places[member.key] = member.place;
  }
  resolve(draft, findings);
  if (!findings.errors.empty()) throw InputError(findings.errors);
  return {static_cast<const Config&>(draft), std::move(findings.notes)};
}

std::string config_to_yaml(const Config& config) { return to_yaml(resolved_settings(config)); }

std::string config_to_json(const Config& config) { return to_json(resolved_settings(config), true) + "\n"; }

}  // namespace drover::config
