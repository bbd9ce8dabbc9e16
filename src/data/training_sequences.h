// The sequences of each step of a run, from a batch plan or from a stream.
#pragma once

#include <memory>
#include <optional>

#include "base/files.h"
#include "data/batch_plan.h"
#include "data/fingerprint.h"
#include "data/prepare.h"

namespace drover::data {

class Stream;

struct StepSequences {
  const SampleSet& samples;
  std::vector<Sequence> sequences;
};

// Of each file's samples, in order.
std::vector<DataFingerprint> fingerprint_by_file(const SampleSet& samples);

class TrainingSequences {
 public:
  // Keeps the references. A stream goes on from `checkpoint`, if one is given.
  TrainingSequences(const DataContext& context, const SampleSet& samples, const std::optional<fs::path>& checkpoint);
  ~TrainingSequences();

  const BatchPlan* plan() const { return plan_ ? &*plan_ : nullptr; }  // Null for a stream.
  int64_t steps() const { return plan_ ? plan_->steps() : config_.max_steps.value(); }
  int64_t steps_per_epoch() const { return plan_ ? plan_->steps_per_epoch() : steps(); }
  std::string describe() const;  // In one line.

  // `step` is the one after the last that was finished. Valid until finish_step(). A stream throws for bad data or a
  // failed download, and can then still be saved.
  StepSequences of_step(int64_t step);
  // Lets a stream prepare, during `step`, what the later ones need.
  void look_past(int64_t step);
  void finish_step();
  // Adds to a checkpoint what the step alone does not tell.
  void save(const fs::path& folder) const;

  // What a resume must find unchanged.
  std::vector<DataFingerprint> data_fingerprints() const;
  std::string order_fingerprint() const;

  SampleSet known_samples() const;  // Of a stream, those at hand.
  void log_summary() const;         // After the last step.

 private:
  const config::Config& config_;
  const SampleSet& samples_;
  std::optional<BatchPlan> plan_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace drover::data
