// Which files a dataset's entry names, and what kind each one is.
#pragma once

#include <vector>

#include "base/files.h"
#include "config/config.h"

namespace drover {

enum class FileKind { json, text };

struct DataFile {
  fs::path path;
  FileKind kind;
};

// At least one file, in the order in which they are read. Throws InputError for files that are missing, and by name
// for formats, encodings and sources that have no reader.
std::vector<DataFile> find_data_files(const DatasetConfig& dataset);

}  // namespace drover
