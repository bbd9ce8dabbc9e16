// Which samples make each row, and which rows make each step: a pure function of data, seed and global batch size.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "config/config.h"
#include "data/samples.h"

namespace drover {

// How rows are put in order: shuffled or not, and then perhaps grouped by length.
class RowOrder {
 public:
  explicit RowOrder(const Config& config);

  bool is_shuffled() const { return is_shuffled_; }
  // Indices into `lengths`. `keys` pick one of the seed's orders.
  std::vector<int64_t> of(std::span<const int64_t> lengths, std::initializer_list<uint64_t> keys) const;

 private:
  uint64_t seed_;
  bool is_shuffled_;
  int64_t group_rows_;  // 0 for no groups.
};

class BatchPlan {
 public:
  // Packs the rows, once. With rollouts a row is one prompt, and a step has a row for each group of completions.
  // Throws InputError if they make no step.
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
  std::vector<int64_t> row_lengths_;
  RowOrder row_order_;
  int64_t rows_per_step_;
  int64_t steps_per_epoch_ = 0;
  int64_t steps_ = 0;
  mutable int64_t ordered_epoch_ = -1;
  mutable std::vector<int64_t> order_;
};

}  // namespace drover
