// Sequences in the form that the model takes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "config/config.h"
#include "data/samples.h"

namespace drover::data {

// Some sequences laid end to end, with no padding. Each sample is a document, or a pair two, which attends only to
// itself.
struct MicroBatch {
  std::vector<TokenId> ids;
  std::vector<int32_t> positions;        // From 0 in each document. Those of images are as in positions_among().
  std::vector<TokenId> targets;          // Shifted: the token to predict from this one, or not_trained.
  std::vector<float> weights;            // Each target's weight in the loss; 0 where there is none.
  std::vector<int32_t> document_starts;  // One more than there are documents; the last is ids.size().
  std::vector<int64_t> samples;          // Each document's index in its SampleSet, which keys its dropout.
  std::vector<int32_t> sequence_ends;    // Tokens after the last are filler, or are being generated.
  // For each document, shared_prefix_tokens() after the one before it. Empty if all tokens are to be computed.
  std::vector<int32_t> repeated;
  std::vector<Image> images;  // In order. They may point into their samples.
  // How many documents and targets come before it in its step, on all ranks.
  int64_t first_document = 0;
  int64_t first_target = 0;

  // Without filler.
  int64_t documents() const {
    return sequence_ends.empty() ? 0
                                 : std::ranges::find(document_starts, sequence_ends.back()) - document_starts.begin();
  }
};

enum class Purpose { training, evaluation };

// Splits `sequences` into micro-batches of at most `micro_batch_size` sequences.
std::vector<MicroBatch> make_micro_batches(const SampleSet& samples, std::span<const Sequence> sequences,
                                           int64_t micro_batch_size, const config::Config& config, Purpose purpose);

// From 0 up, with the skips of `use_pose`. They follow from the seed and the sample alone.
std::vector<int32_t> training_positions(const Sample& sample, const config::Config& config);

}  // namespace drover::data
