// The steps of loading: the file, the flags over it, each key by the table, then the rules across keys.
#include "config/load.h"

#include <algorithm>

#include "config/flags.h"
#include "config/keys.h"
#include "config/resolve.h"
#include "config/yaml_reader.h"

namespace drover {
namespace {

config::Value read_settings(const std::optional<fs::path>& file, config::Findings& findings) {
  config::Value root = file ? config::read_yaml_file(*file, findings) : config::Value{};
  if (root.kind != config::Value::Kind::mapping && root.kind != config::Value::Kind::null) {
    throw InputError(root.place, "the file does not hold keys and values",
                     "Write one `key: value` on each line, with a space after the colon");
  }
  root.kind = config::Value::Kind::mapping;
  return root;
}

config::Value resolved_settings(const Config& settings) {
  config::Draft draft{settings};
  return config::write_mapping(config::config_keys(draft));
}

}  // namespace

LoadedConfig load_config(const std::optional<fs::path>& file, const std::vector<std::string>& flags) {
  config::Findings findings;
  config::Draft draft;
  draft.file = file ? file->string() : "";
  const config::Table table = config::config_keys(draft);
  config::Value root = read_settings(file, findings);
  config::apply_flags(flags, table, root, findings);
  // The objective decides which keys under `trl` apply.
  std::ranges::stable_partition(root.items, [](const config::Value& member) { return member.key != "trl"; });
  for (const auto& [name, value] : config::read_mapping(table, root, findings)) draft.places[name] = value.place;
  for (const config::Value& member : root.items) {
    const config::Key* key = config::find_key(table, member.key);
    if (key != nullptr && key->stance == config::Key::Stance::noted && !member.is_empty())
      draft.places[member.key] = member.place;
  }
  config::resolve(draft, findings);
  if (!findings.errors.empty()) throw InputError(findings.errors);
  return {static_cast<const Config&>(draft), std::move(findings.notes)};
}

std::string config_to_yaml(const Config& config) { return config::to_yaml(resolved_settings(config)); }

std::string config_to_json(const Config& config) { return config::to_json(resolved_settings(config), true) + "\n"; }

}  // namespace drover
