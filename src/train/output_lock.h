// One job at a time writes to a folder. The system holds the lock, so it goes with its process however that ends.
#pragma once

#include <vector>

#include "base/files.h"

namespace drover::train {

class OutputLock {
 public:
  // Makes the folder if need be. Throws InputError at `place` if another job has it.
  OutputLock(const fs::path& folder, const Place& place);
  OutputLock(const OutputLock&) = delete;
  OutputLock& operator=(const OutputLock&) = delete;
  ~OutputLock();  // Also removes the folders that it made, if they are still empty.

 private:
  fs::path path_;
  std::vector<fs::path> made_;  // Innermost first.
  int descriptor_ = -1;
};

}  // namespace drover::train
