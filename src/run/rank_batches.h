// A data-parallel rank's part of some rows.
#pragma once

#include "data/micro_batch.h"
#include "run/loaded_model.h"

namespace drover {

struct RankBatches {
  // As many on every rank, each with a token for every context-parallel rank. Filler that has no weight makes up for
  // what is missing.
  std::vector<MicroBatch> batches;

  // Of all the rows, without filler.
  double weight = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  double training_flops = 0;

  void append(RankBatches more);
};

// Every rank calls it with the same rows. `retarget` may change the targets and weights of each micro-batch.
RankBatches share_rows(const LoadedModel& model, const SampleSet& samples, std::span<const Row> rows, Purpose purpose,
                       const std::function<void(MicroBatch&)>& retarget = {});

// Makes the one target of each document the token at which `model`, a reward model, scores it.
void target_scored_tokens(const LoadedModel& model, MicroBatch& batch);

}  // namespace drover
