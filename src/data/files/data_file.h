// One file of a dataset, on disk or on the Hub.
#pragma once

#include <functional>
#include <string>

#include "base/files.h"
#include "config/config.h"

namespace drover::data {

struct DataFile {
  std::string name;  // Its path; on the Hub, the dataset's id and its path there.
  int64_t bytes = 0;
  config::DatasetFileType stated_type = config::DatasetFileType::automatic;
  // Both are set only for a file on the Hub.
  std::function<fs::path()> download;
  std::string hash;

  fs::path fetch() const { return download ? download() : fs::path(name); }
  // Changes with any byte. A file on the Hub is not downloaded for it.
  std::string content_key() const;
  // The same from the size and the two ends alone, for data too large to read at each start.
  std::string quick_key() const;
};

// What a name's extension says, before any `.gz` or `.zst`. Unset if it is not that of data, and `automatic` if the
// format has no reader or is not one of records.
std::optional<config::DatasetFileType> type_by_extension(const fs::path& name);

}  // namespace drover::data
