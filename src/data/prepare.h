// From the config's datasets to tokenized samples.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "data/samples.h"
#include "data/tally.h"
#include "data/text_codec.h"

namespace drover::data {

// What samples are made with. `codec` may be null if all records are token ids. Ids must be below `vocabulary`.
struct DataContext {
  const config::Config& config;
  const TextCodec* codec;
  int64_t vocabulary;
};

// One dataset's sequences, in a fixed order.
struct EvaluationSet : SequenceSet {
  std::string name;                              // No other set of the run has it.
  const config::DatasetConfig* entry = nullptr;  // In the run's config.
};

struct PreparedData {
  SampleSet train;                        // In file order. Empty if the training data is streamed.
  Tally tally;                            // Of the training data.
  std::vector<EvaluationSet> evaluation;  // From test_datasets or val_set_size, within max_eval_tokens.
  SampleSet questions;                    // Some of those as prompts, for `eval_metrics`.

  std::vector<const SampleSet*> all_sets() const;
  bool has_images() const;
};

// The sequences of `samples`, or of as many from their start as `allowed_tokens` holds, but of one at least.
SequenceSet evaluation_sequences(const SampleSet& samples, const config::Config& config,
                                 std::optional<int64_t> allowed_tokens);

// Reads, formats, tokenizes, filters and splits, through the cache, and logs what was kept and dropped and why.
// Throws InputError for bad data, and when a list of datasets that is set leaves no sample.
PreparedData prepare_data(const DataContext& context);

}  // namespace drover::data
