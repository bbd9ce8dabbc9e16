// Notices when a dataset's file is saved again while it is read, which would mix two texts under one key.
#pragma once

#include <functional>

#include "data/files/data_files.h"

namespace drover::data {

class FileWatch {
 public:
  explicit FileWatch(const std::vector<DatasetPart>& parts);

  // Throws InputError if a file is no longer as it was at the start, also in place of an error of `read`.
  void around(const std::function<void()>& read) const;

 private:
  void check() const;

  std::vector<std::pair<std::string, std::string>> stamps_;  // With each local file's name.
};

}  // namespace drover::data
