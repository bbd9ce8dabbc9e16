// One HTML page of one or several runs, which loads nothing and has no script.
#pragma once

#include <vector>

#include "base/files.h"

namespace drover {

constexpr const char* report_file_name = "report.html";
constexpr const char* summary_file_name = "summary.json";  // The plan and the data, for the page.

// Of a folder's files, only metrics.jsonl is needed. Throws InputError.
std::string report_page(const std::vector<fs::path>& run_folders);

}  // namespace drover
