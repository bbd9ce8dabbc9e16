// The largest micro-batch that a run will meet, for each micro-batch size that it might use.
#pragma once

#include <map>

#include "data/samples.h"

namespace drover {

class BatchPlan;
struct Config;

// Each field is the most over all micro-batches.
struct BatchShape {
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t head_chunk = 0;
  int64_t longest_document = 0;
  int64_t rows = 0;
  int64_t distinct_tokens = 0;  // Without repeated prompts; 0 where no prompt repeats.
  int64_t documents = 0;
};

using BatchShapes = std::map<int64_t, BatchShape>;  // By micro-batch size.

struct BatchOptions {
  std::vector<int64_t> sizes;
  int64_t vocabulary = 0;
  bool starts_anywhere = false;  // With several ranks, a micro-batch may start at any row of a step.
  bool packs = false;
  bool has_pairs = false;
  bool targets_prompts = false;  // Tokens may be targets whatever their labels.
  bool repeats_prompts = false;
  // With rollouts: the most tokens that follow a prompt, and how many rows in a row have the same.
  int64_t new_tokens = 0;
  int64_t group = 1;
};

BatchOptions batch_options(const Config& config, int64_t ranks, int64_t vocabulary);

// The most prompts that `rows` completions in a row can have.
int64_t prompts_among(int64_t rows, int64_t group, bool starts_anywhere);

BatchShapes training_shapes(const SampleSet& samples, const BatchPlan& plan, const BatchOptions& options);
BatchShapes evaluation_shapes(const RowSet& set, const BatchOptions& options);
// Raises `shapes` to hold `more` too.
void raise_shapes(const BatchShapes& more, BatchShapes& shapes);
// The worst case, for a stream, for rollouts and for a plan without data.
BatchShapes full_row_shapes(int64_t sequence_len, const BatchOptions& options);

}  // namespace drover
