// metrics.jsonl again, as TensorBoard's events.
#pragma once

#include <fstream>

#include "base/files.h"
#include "base/json_fwd.h"

namespace drover::train {

class EventFile {
 public:
  // Replaces the files that Drover wrote there before with one that has `earlier`, lines of metrics. So a resumed run
  // has each step once.
  EventFile(const fs::path& run_folder, const std::vector<Json>& earlier);

  // Its numbers, under train/ and eval/.
  void add(const Json& line, double seconds_ago = 0);

  static void remove_from(const fs::path& run_folder);

 private:
  void write(int64_t step, double seconds_ago, const std::string& content);

  fs::path path_;
  std::ofstream stream_;
};

}  // namespace drover::train
