// Which files of an output folder are Drover's, and so may be replaced. A run lists them in its summary.
#pragma once

#include <set>

#include "base/files.h"

namespace drover::checkpoint {

constexpr const char* settings_file_name = "drover.yaml";
constexpr const char* summary_file_name = "summary.json";
constexpr const char* metrics_file_name = "metrics.jsonl";
constexpr const char* completions_file_name = "completions.jsonl";
constexpr const char* report_file_name = "report.html";
// Marks a checkpoint's copy of the last lines of a record, and holds where they start.
constexpr const char* offset_file_ending = ".offset";

// Whether a run keeps one of those five under this name.
bool is_record_file(const std::string& name);
// The name under which a record waits while a new run replaces its own.
inline fs::path earlier_name(const fs::path& name) {
  return name.stem().concat(".earlier").concat(name.extension().string());
}

// Those that exist. Without a list, as in an export or a run of an earlier release, they are told by their names.
std::set<std::string> written_files(const fs::path& folder);

bool lists_written_files(const fs::path& folder);
// Keeps the summary's other fields, and starts one if there is none.
void list_written_files(const fs::path& folder, const std::set<std::string>& names);

}  // namespace drover::checkpoint
