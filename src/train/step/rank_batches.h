// A data-parallel rank's part of some sequences.
#pragma once

#include "data/micro_batch.h"
#include "train/step/loaded_model.h"

namespace drover::train {

struct RankBatches {
  // As many on every rank, each with a token for every context-parallel rank. Filler that has no weight makes up for
  // what is missing.
  std::vector<data::MicroBatch> batches;

  // Of all the sequences, without filler.
  double weight = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  double training_flops = 0;

  void append(RankBatches more);
};

// Every rank calls it with the same sequences. `retarget` may change the targets and weights of each micro-batch.
RankBatches split_among_ranks(const LoadedModel& model, const data::SampleSet& samples,
                              std::span<const data::Sequence> sequences, data::Purpose purpose,
                              const std::function<void(data::MicroBatch&)>& retarget = {});

// Makes the one target of each document the token at which `model`, a reward model, scores it.
void target_scored_tokens(const LoadedModel& model, data::MicroBatch& batch);

}  // namespace drover::train
