// The log-probability of each reply at step 0. They are worked out once and kept in checkpoints, so that no second
// model stays in memory.
#pragma once

#include <map>

#include "run/loaded_model.h"

namespace drover {

// The log-probability of each document's targets, in the order of the rows. All ranks call it.
std::vector<double> score_documents(const LoadedModel& model, const SampleSet& samples, std::span<const Row> rows);

class ReferenceScores {
 public:
  // Takes over those of a checkpoint.
  void read(const fs::path& folder);
  void write(const fs::path& folder) const;

  bool has_all(const SampleSet& samples, std::span<const Row> rows) const;
  std::vector<double> of(const SampleSet& samples, std::span<const Row> rows) const;  // For each document.

  // Throws InputError at `place` if the scores so far are of a model with other weights.
  void expect_from(const LoadedModel& reference, const Place& place);
  void add(const LoadedModel& reference, const SampleSet& samples, std::span<const Row> rows);

 private:
  std::string model_;  // The fingerprint of its weights.
  // By a digest of the document, so that they hold when a resumed run is longer or has other evaluation data.
  std::map<uint64_t, double> scores_;
};

}  // namespace drover
