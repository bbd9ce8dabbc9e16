// Tokenized datasets on disk, so that a run with the same data starts at once.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/data_files.h"
#include "data/dataset.h"

namespace drover {

// A cache only saves time: whatever goes wrong with it is a warning.
class CacheEntry {
 public:
  // `key` stands for all that the dataset was made from. Places are stored as positions in `files`, so data that was
  // moved is still found, and goes by its new name.
  CacheEntry(const Config& config, std::string_view key, const std::vector<DataFile>& files);

  std::optional<Dataset> load() const;  // Unset if it is absent or damaged.
  void store(const Dataset& dataset) const;

 private:
  std::optional<Dataset> read() const;
  void write(const Dataset& dataset) const;

  fs::path path_;
  std::vector<std::string> files_;
};

}  // namespace drover
