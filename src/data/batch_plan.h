// Which samples make each sequence, and which sequences make each step: a pure function of data, seed and global batch
// size.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "config/config.h"
#include "data/samples.h"

namespace drover::data {

// How sequences are put in order: shuffled or not, and then perhaps grouped by length.
class SequenceOrder {
 public:
  explicit SequenceOrder(const config::Config& config);

  bool is_shuffled() const { return is_shuffled_; }
  // Indices into `lengths`. `keys` pick one of the seed's orders.
  std::vector<int64_t> of(std::span<const int64_t> lengths, std::initializer_list<uint64_t> keys) const;

 private:
  uint64_t seed_;
  bool is_shuffled_;
  int64_t group_sequences_;  // 0 for no groups.
};

class BatchPlan {
 public:
  // Packs the sequences, once. With rollouts a sequence is one prompt, and a step has a sequence for each group of
  // completions. Throws InputError if they make no step.
  BatchPlan(const SampleSet& samples, const config::Config& config);

  const std::vector<Sequence>& sequences() const { return sequences_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t steps() const { return steps_; }

  // `step` counts from 1. Remembers the epoch's order between calls, so one thread calls it at a time.
  std::vector<Sequence> sequences_of_step(int64_t step) const;
  // The same as indices into sequences(), valid until the next call of either.
  std::span<const int64_t> sequence_indices_of_step(int64_t step) const;

 private:
  std::vector<Sequence> sequences_;
  std::vector<int64_t> sequence_lengths_;
  SequenceOrder sequence_order_;
  int64_t sequences_per_step_;
  int64_t steps_per_epoch_ = 0;
  int64_t steps_ = 0;
  mutable int64_t ordered_epoch_ = -1;
  mutable std::vector<int64_t> order_;
};

}  // namespace drover::data
