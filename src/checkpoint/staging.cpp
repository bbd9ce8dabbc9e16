#include "checkpoint/staging.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/disk.h"
#include "base/log.h"
#include "checkpoint/files/safetensors.h"
#include "checkpoint/loading/adapter_config.h"
#include "checkpoint/written_files.h"
#include "hub/model_files.h"

namespace drover::checkpoint {
namespace {

std::vector<fs::path> entries_of(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

void move(const fs::path& from, const fs::path& to) {
  std::error_code failure;
  fs::rename(from, to, failure);
  if (failure) throw unwritable(to, failure.value());
}

void erase(const fs::path& path) {
  std::error_code failure;
  fs::remove_all(path, failure);
  if (failure) throw unwritable(path, failure.value());
}

// Returns the name that it now has.
fs::path hide(const fs::path& folder) {
  fs::path hidden = folder.parent_path() / fmt::format(".{}.removed", folder.filename().string());
  erase(hidden);
  if (fs::exists(fs::symlink_status(folder))) move(folder, hidden);
  return hidden;
}

// For someone else's file that came after the folder was checked. A refusal would now lose the result.
void make_way(const fs::path& path) {
  fs::path aside = path;
  while (fs::exists(fs::symlink_status(aside))) aside += ".kept";
  if (aside == path) return;
  move(path, aside);
  log_warning(fmt::format("{} is not Drover's and was in the way, so it is now {}", path.string(), aside.string()));
}

}  // namespace

bool is_export_file(const std::string& name) {
  constexpr auto names = std::to_array<std::string_view>(
      {"config.json", "generation_config.json", "model.safetensors", "model.safetensors.index.json",
       "adapter_config.json", adapter_weights_file_name, adapter_overrides_file_name, "tokenizer.json",
       "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json", "vocab.json",
       "merges.txt", "chat_template.jinja", "additional_chat_templates"});
  const bool is_shard =
      name.starts_with("model-") && name.find("-of-") != std::string::npos && name.ends_with(".safetensors");
  return is_shard || std::ranges::count(names, name) > 0 || std::ranges::count(hub::processor_file_names, name) > 0;
}

bool holds_adapter(const fs::path& folder) {
  std::error_code absent;
  return fs::exists(folder / "adapter_config.json", absent);
}

Staging::Staging(const fs::path& parent, std::string_view name, bool owns)
    : parent_(parent), name_(name), path_(parent / fmt::format(".{}.partial", name)), removes_(owns) {
  if (!owns) return;
  erase(path_);
  make_folders(path_);
}

Staging::~Staging() {
  std::error_code ignored;
  if (removes_) fs::remove_all(path_, ignored);
}

void Staging::publish_as_export() {
  sync_folder(path_);
  removes_ = false;  // Once the earlier export starts to go, this is the only copy.
  std::set<std::string> written = written_files(parent_);
  const bool is_listed = lists_written_files(parent_);
  for (const std::string& earlier : written) {
    if (is_export_file(earlier)) erase(parent_ / earlier);
  }
  std::erase_if(written, is_export_file);
  const std::vector<fs::path> files = entries_of(path_);
  for (const fs::path& file : files) {
    make_way(parent_ / file.filename());
    written.insert(file.filename());
  }
  written.insert(report_file_name);  // A run writes it last.
  if (is_listed) list_written_files(parent_, written);
  for (const fs::path& file : files) move(file, parent_ / file.filename());
  sync_folder(parent_);
  erase(path_);
}

void Staging::publish_as_folder() {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path_)) {
    if (entry.is_directory()) sync_folder(entry);
  }
  sync_folder(path_);
  // Other trainers name their checkpoints so too.
  const auto holds = [&](const char* file) { return fs::exists(parent_ / name_ / file); };
  if (!holds("manifest.json") && !holds(metrics_file_name)) make_way(parent_ / name_);
  const fs::path replaced = hide(parent_ / name_);
  move(path_, parent_ / name_);
  sync_folder(parent_);
  erase(replaced);
}

void remove_folder_whole(const fs::path& folder) { erase(hide(folder)); }

void remove_leftovers(const fs::path& folder) {
  for (const fs::path& path : entries_of(folder)) {
    const std::string name = path.filename();
    const auto is = [&](const char* start, const char* end) { return name.starts_with(start) && name.ends_with(end); };
    const auto is_partial = [&](const char* start) { return is(start, ".partial"); };
    constexpr std::array written = {".checkpoint-",  "metrics.jsonl.", "completions.jsonl.", "drover.yaml.",
                                    "summary.json.", "report.html.",   "README.md."};
    if (is(".checkpoint-", ".removed") || std::ranges::any_of(written, is_partial)) erase(path);
  }
}

}  // namespace drover::checkpoint
