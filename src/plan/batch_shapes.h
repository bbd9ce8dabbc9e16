// The largest micro-batch that a run will meet, for each micro-batch size that it might use.
#pragma once

#include <map>

#include "backend/machine.h"
#include "config/config.h"
#include "data/batch_plan.h"

namespace drover::plan {

// Images, in patches.
struct ImageLoad {
  int64_t patches = 0;
  int64_t largest_image = 0;
  int64_t largest_tile = 0;

  // With `shares_equal`, an image that a sample has twice counts once.
  static ImageLoad of(const data::SampleSet& samples, int64_t index, bool shares_equal);
  static ImageLoad most_of(const data::SampleSet& samples);  // In any one sample.
  void raise(const ImageLoad& other);
  void add(const ImageLoad& other);
  ImageLoad with_patches(int64_t all) const { return {all, largest_image, largest_tile}; }
};

// Each field is the most over all micro-batches.
struct BatchShape {
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t head_chunk = 0;
  int64_t longest_document = 0;
  int64_t sequences = 0;
  int64_t distinct_tokens = 0;  // With shared prompts counted once; 0 where none is shared.
  int64_t documents = 0;
  ImageLoad images;
};

using BatchShapes = std::map<int64_t, BatchShape>;  // By micro-batch size.

// Means over the sequences of a run. They decide its time, as the largest micro-batch decides its memory.
struct MeanSequence {
  double tokens = 0;
  double targets = 0;
  double distinct_tokens = 0;  // 0 where no prompt is shared.
  double document = 0;         // The length of the document that a token is in.
  ImageLoad images;            // Only those that go through the vision tower.

  static MeanSequence of(const BatchShape& batch);
  static MeanSequence of(const data::SampleSet& samples, const std::vector<data::Sequence>& sequences,
                         bool shares_prompts);
  BatchShape times(int64_t sequences) const;
};

struct BatchOptions {
  std::vector<int64_t> sizes;
  int64_t head_chunk = 1;        // The most targets that the head takes at once.
  bool starts_anywhere = false;  // With several ranks, a micro-batch may start at any sequence of a step.
  bool packs = false;
  bool has_pairs = false;
  bool targets_prompts = false;  // Tokens may be targets whatever their labels.
  bool shares_prompts = false;
  // With rollouts: the most tokens that follow a prompt, and how many sequences in a sequence have the same.
  int64_t new_tokens = 0;
  int64_t group = 1;
  ImageLoad images;  // Of a full sequence.
};

BatchOptions batch_options(const config::Config& config, const backend::Machine& machine, int64_t vocab_size);

// The most prompts that `sequences` completions in a sequence can have.
int64_t prompts_among(int64_t sequences, int64_t group, bool starts_anywhere);
// The prompts that generation keeps room for. A long completion holds its prompt while others come and go.
int64_t cached_prompts(int64_t batch_size, int64_t group);

BatchShapes training_shapes(const data::SampleSet& samples, const data::BatchPlan& plan, const BatchOptions& options);
BatchShapes evaluation_shapes(const data::SequenceSet& set, const BatchOptions& options);
// Raises `shapes` to hold `more` too.
void raise_shapes(const BatchShapes& more, BatchShapes& shapes);
// The worst case, for a stream, for rollouts and for a plan without data.
BatchShapes full_sequence_shapes(int64_t sequence_len, const BatchOptions& options);

}  // namespace drover::plan
