// A training run's hold on its `output_dir`, from the lock to the export. Every rank has one, and rank 0's does the
// work.
#pragma once

#include "checkpoint/manifest.h"
#include "train/output_lock.h"
#include "train/step/loaded_model.h"

namespace drover::train {

class RunFolder {
 public:
  // Locks the folder, finds the checkpoint to resume from, and refuses to replace another run. Changes nothing in it.
  // Keeps the references.
  RunFolder(const config::Config& config, const comm::Job& job, bool overwrite);

  const std::optional<checkpoint::Checkpoint>& resumed() const { return resumed_; }
  // Whether the step that the run starts from already has its checkpoint here.
  bool holds_start() const;

  // When nothing is left that could refuse the run: makes way for it, and writes its settings.
  void begin() const;
  // Exports the weights of `result_step`, which is the model's last step or the best.
  void end(const LoadedModel& model, int64_t result_step, int64_t last_step) const;

 private:
  void check_may_write(bool overwrite) const;
  bool export_earlier(int64_t step, checkpoint::FloatType type) const;

  const config::Config& config_;
  const comm::Job& job_;
  fs::path folder_;
  std::optional<OutputLock> lock_;
  std::optional<checkpoint::Checkpoint> resumed_;
  bool continues_here_ = false;
};

}  // namespace drover::train
