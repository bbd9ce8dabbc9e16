// The log-probability of each reply at step 0. They are worked out once and kept in checkpoints, so that no second
// model stays in memory.
#pragma once

#include <map>

#include "train/step/loaded_model.h"

namespace drover::train {

// The log-probability of each document's targets, in the order of the sequences. All ranks call it.
std::vector<double> score_documents(const LoadedModel& model, const data::SampleSet& samples,
                                    std::span<const data::Sequence> sequences);

class ReferenceScores {
 public:
  // Takes over those of a checkpoint.
  void read(const fs::path& folder);
  void write(const fs::path& folder) const;

  bool has_all(const data::SampleSet& samples, std::span<const data::Sequence> sequences) const;
  std::vector<double> of(const data::SampleSet& samples,
                         std::span<const data::Sequence> sequences) const;  // For each document.

  // Throws InputError at `place` if the scores so far are of a model with other weights.
  void expect_from(const LoadedModel& reference, const Place& place);
  void add(const LoadedModel& reference, const data::SampleSet& samples, std::span<const data::Sequence> sequences);

 private:
  std::string model_;  // The fingerprint of its weights.
  // By a digest of the document, so that they hold when a resumed run is longer or has other evaluation data.
  std::map<uint64_t, double> scores_;
};

}  // namespace drover::train
