// A data-parallel rank's part of some rows.
#pragma once

#include "data/micro_batch.h"
#include "train/loaded_model.h"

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
};

// Every rank calls it with the same rows.
RankBatches share_rows(const LoadedModel& model, const SampleSet& samples, std::span<const Row> rows, Purpose purpose);

}  // namespace drover
