// Decides which checkpoints of a run are written and which are kept.
#pragma once

#include <functional>

#include "base/progress.h"
#include "checkpoint/manifest.h"
#include "comm/group.h"
#include "config/config.h"

namespace drover::train {

class CheckpointKeeper {
 public:
  enum class Reason {
    asked,    // By the config or a signal.
    best,     // It goes when there is a better one.
    timer,    // It goes when there is a newer one, or the run ends.
    failure,  // Its weights may be bad, so no other goes for it.
  };

  struct Options {
    checkpoint::Manifest manifest;  // Its state is that at which the run starts.
    bool start_is_saved = false;
    int64_t bytes_needed = 0;  // On disk, for a checkpoint that the user did not ask for.
    double timer_seconds = 30 * 60;
    std::function<void(const fs::path&)> write_files;
    comm::Group writers;  // All of them make each call. The leader looks after the folder.
    std::function<void(int64_t step, const fs::path&)> on_saved;
  };

  // Keeps a reference to `config`.
  CheckpointKeeper(const config::Config& config, Options options);

  // Writes the step's checkpoint unless it is there, and only then removes others. Returns its folder.
  fs::path save(const checkpoint::RunState& state, Reason reason);
  // With `save_strategy: auto`, when the last save is long ago.
  void save_if_overdue(const checkpoint::RunState& state);
  // Whether the folder has a checkpoint that will stay.
  bool keeps_any() const;
  // Once the export is whole.
  void remove_timed(const checkpoint::RunState& state) const;

 private:
  void prune(const checkpoint::RunState& state) const;
  bool is_temporary(int64_t step) const;

  const config::Config& config_;
  Options options_;
  std::optional<int64_t> saved_step_;
  Stopwatch since_save_;
};

}  // namespace drover::train
