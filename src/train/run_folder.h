// A training run's hold on its `output_dir`, from the lock to the export. Every rank has one, and rank 0's does the
// work.
#pragma once

#include "checkpoint/manifest.h"
#include "run/loaded_model.h"
#include "train/output_lock.h"

namespace drover {

class RunFolder {
 public:
  // Locks the folder, finds the checkpoint to resume from, and refuses to replace another run. Changes nothing in it.
  // Keeps the references.
  RunFolder(const Config& config, const Job& job, bool overwrite);

  const std::optional<Checkpoint>& resumed() const { return resumed_; }
  // Whether the step that the run starts from already has its checkpoint here.
  bool holds_start() const;

  // When nothing is left that could refuse the run: makes way for it, and writes its settings.
  void begin() const;
  // Exports the weights of `result_step`, which is the model's last step or the best.
  void end(const LoadedModel& model, int64_t result_step, int64_t last_step) const;

 private:
  void check_may_write(bool overwrite) const;
  bool export_earlier(int64_t step, FloatType type) const;

  const Config& config_;
  const Job& job_;
  fs::path folder_;
  std::optional<OutputLock> lock_;
  std::optional<Checkpoint> resumed_;
  bool continues_here_ = false;
};

}  // namespace drover
