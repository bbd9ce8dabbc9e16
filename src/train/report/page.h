// One HTML page of one or several runs, which loads nothing and has no script.
#pragma once

#include <vector>

#include "checkpoint/written_files.h"

namespace drover::train {

// Of a folder's files, only metrics.jsonl is needed. Throws InputError.
std::string report_page(const std::vector<fs::path>& run_folders);

}  // namespace drover::train
