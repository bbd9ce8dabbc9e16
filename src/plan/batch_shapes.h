// The largest micro-batch that a run will meet, for each micro-batch size that it might use.
#pragma once

#include <map>

#include "data/samples.h"

namespace drover {

class BatchPlan;

// Each field is the most over all micro-batches.
struct BatchShape {
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t head_chunk = 0;
  int64_t longest_document = 0;
  int64_t rows = 0;
};

using BatchShapes = std::map<int64_t, BatchShape>;  // By micro-batch size.

struct BatchOptions {
  std::vector<int64_t> sizes;
  int64_t vocabulary = 0;
  bool starts_anywhere = false;  // With several ranks, a micro-batch may start at any row of a step.
};

// `configured`, and sizes that cut any data-parallel rank's share of `rows` into micro-batches about alike.
std::vector<int64_t> micro_batch_sizes(int64_t rows, int64_t ranks, int64_t configured);

BatchShapes training_shapes(const SampleSet& samples, const BatchPlan& plan, const BatchOptions& options);
// Raises `shapes` to hold these rows too.
void add_evaluation_shapes(const RowSet& set, const BatchOptions& options, BatchShapes& shapes);
// The worst case, for a stream and for a plan without data.
BatchShapes full_row_shapes(int64_t sequence_len, const BatchOptions& options);

}  // namespace drover
