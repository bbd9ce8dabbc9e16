#include "checkpoint/written_files.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "checkpoint/checkpoint_folders.h"
#include "checkpoint/staging.h"

namespace drover::checkpoint {
namespace {

constexpr const char* list_key = "written_files";

// Empty if there is none, or if it is some other program's.
Json read_summary(const fs::path& path) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return Json::object();
  try {
    Json summary = read_json_object(path);
    if (summary.contains("planned_bytes") || summary.value(list_key, Json()).is_array()) return summary;
  } catch (const InputError&) {
    return Json::object();
  }
  return Json::object();
}

bool is_weights_file(const std::string& name) {
  return (is_export_file(name) && name.ends_with(".safetensors")) || name.starts_with("pytorch_model") ||
         name == "adapter_model.bin" || name == ".export.partial";
}

}  // namespace

bool is_record_file(const std::string& name) {
  constexpr std::array names = {settings_file_name, summary_file_name, metrics_file_name, completions_file_name,
                                report_file_name};
  return std::ranges::count(names, name) > 0;
}

std::set<std::string> written_files(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) names.insert(entry.path().filename());
  const Json summary =
      read_summary(folder / (names.contains(summary_file_name) ? summary_file_name : earlier_name(summary_file_name)));
  const Json listed = summary.value(list_key, Json());
  const auto has_checkpoint = [&](int64_t step) {
    return fs::exists(checkpoint_path(folder, step) / manifest_file_name, absent);
  };
  const bool is_of_a_run = !summary.empty() ||
                           (names.contains(settings_file_name) && names.contains(metrics_file_name)) ||
                           std::ranges::any_of(checkpoint_steps(folder), has_checkpoint);
  const bool is_of_a_model = std::ranges::any_of(names, is_weights_file);
  std::erase_if(names, [&](const std::string& name) {
    if (!is_record_file(name) && !is_export_file(name)) return true;
    if (listed.is_array()) return std::find(listed.begin(), listed.end(), name) == listed.end();
    return !(is_record_file(name) ? is_of_a_run : is_of_a_model);
  });
  return names;
}

bool lists_written_files(const fs::path& folder) { return read_summary(folder / summary_file_name).contains(list_key); }

void list_written_files(const fs::path& folder, const std::set<std::string>& names) {
  Json summary = read_summary(folder / summary_file_name);
  summary[list_key] = names;
  write_file(folder / summary_file_name, json_line(summary) + "\n");
}

}  // namespace drover::checkpoint
