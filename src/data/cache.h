// Tokenized datasets on disk, which a run maps, so that the same data starts at once and takes little memory.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/dataset.h"
#include "data/files/data_file.h"

namespace drover::data {

fs::path prepared_data_folder(const config::DataConfig& config);

// Whatever goes wrong with it is a warning.
class CacheEntry {
 public:
  using Keep = std::function<void(const Sample&)>;
  using Maker = std::function<Dataset(const Keep&)>;  // Its result has all but the samples.

  // `key` stands for all that the dataset was made from. Places are stored as positions in `files`, so data that was
  // moved is still found, and goes by its new name.
  CacheEntry(const config::Config& config, std::string_view key, const std::vector<DataFile>& files);

  std::optional<Dataset> load() const;  // Unset if it is absent or damaged.
  // Writes the samples as `make` gives them. If that fails, it calls `make` again and keeps them in memory.
  Dataset build(const Maker& make) const;

 private:
  std::optional<Dataset> read(bool is_trusted) const;
  void write(const Maker& make) const;

  fs::path path_;
  std::vector<std::string> files_;
};

}  // namespace drover::data
