// A file of lines that grows through a run, and its part in a checkpoint. docs/checkpoints.md states the format.
#pragma once

#include <fstream>
#include <optional>

#include "base/files.h"

namespace drover::train {

// The most that a checkpoint of this size holds of one such file. Whole copies would add up quadratically.
int64_t line_bytes_in_checkpoint(int64_t checkpoint_bytes);

// Each line is flushed, so that the file can be followed. Failures throw RunError.
class LineFile {
 public:
  // Starts the file afresh, or as it was when the checkpoint `earlier` was saved.
  LineFile(fs::path path, const std::optional<fs::path>& earlier);

  // Saves the last lines, within `most_bytes`.
  void copy_to(const fs::path& folder, int64_t most_bytes) const;
  void add(const std::string& line);

 private:
  void restore(const fs::path& checkpoint) const;
  void check() const;

  fs::path path_;
  std::ofstream stream_;
};

}  // namespace drover::train
