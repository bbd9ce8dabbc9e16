// Weights & Biases, through drover_wandb.py, which follows metrics.jsonl. Nothing that it does can stop a run.
#pragma once

#include <optional>

#include "base/child_process.h"
#include "base/files.h"

namespace drover::train {

class WandbFollower {
 public:
  // The folder has the run's settings and metrics by now. `is_resumed` goes on with the run that was followed there.
  WandbFollower(const fs::path& run_folder, bool is_resumed);
  WandbFollower(const WandbFollower&) = delete;
  WandbFollower& operator=(const WandbFollower&) = delete;
  ~WandbFollower();  // Gives it a minute to send the rest.

 private:
  std::optional<ChildProcess> child_;
};

}  // namespace drover::train
