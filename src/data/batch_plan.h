// Which samples make each row, and which rows make each step: a pure function of data, seed and global batch size.
#pragma once

#include <cstdint>
#include <vector>

#include "config/config.h"
#include "data/samples.h"

namespace drover {

// Indices of samples that are run together, one after another.
using Row = std::vector<int64_t>;

// Some rows laid end to end, with no padding. Each sample is a document: it attends only to itself.
struct MicroBatch {
  std::vector<TokenId> ids;
  std::vector<int32_t> positions;        // From 0 in each document.
  std::vector<TokenId> targets;          // Shifted: the token to predict from this one, or not_trained.
  std::vector<float> weights;            // Each target's weight in the loss; 0 where there is none.
  std::vector<int32_t> document_starts;  // One more than there are documents; the last is ids.size().
  std::vector<int64_t> samples;          // Each document's index in its SampleSet, which keys its dropout.
};

// Splits `rows` into micro-batches of at most `micro_batch_size` rows.
std::vector<MicroBatch> make_micro_batches(const SampleSet& samples, const std::vector<Row>& rows,
                                           int64_t micro_batch_size);

// Every evaluation sample once, or as many from the start as max_eval_tokens allows, in a fixed order.
std::vector<Row> evaluation_rows(const SampleSet& samples, const Config& config);

class BatchPlan {
 public:
  // Packs the rows, once. Throws InputError if they make no step.
  BatchPlan(const SampleSet& samples, const Config& config);

  const std::vector<Row>& rows() const { return rows_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t steps() const { return steps_; }

  // `step` counts from 1. Remembers the epoch's order between calls, so one thread calls it at a time.
  std::vector<Row> rows_of_step(int64_t step) const;
  // The same as indices into rows(), valid until the next call of either.
  std::span<const int64_t> row_indices_of_step(int64_t step) const;

 private:
  std::vector<Row> rows_;
  int64_t steps_per_epoch_ = 0;
  int64_t steps_ = 0;
  int64_t global_batch_size_;
  uint64_t seed_;
  bool shuffled_;
  mutable int64_t ordered_epoch_ = -1;
  mutable std::vector<int64_t> order_;
};

}  // namespace drover
