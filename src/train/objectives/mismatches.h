// KTO estimates the policy's KL divergence on prompts with other samples' replies.
#pragma once

#include "data/samples.h"

namespace drover::train {

class Mismatches {
 public:
  // Keeps the reference. No mismatch has more tokens than `most_tokens`.
  Mismatches(const data::SampleSet& samples, int64_t most_tokens)
      : samples_(samples), most_tokens_(most_tokens), partners_(samples.size(), -1) {}

  // Sequences like these. As in TRL, a sample takes the reply of the one before it in the first batch that it is in,
  // and keeps that for later epochs.
  data::SequenceSet of(std::span<const data::Sequence> sequences);

 private:
  const data::SampleSet& samples_;
  int64_t most_tokens_;
  std::vector<int64_t> partners_;
};

}  // namespace drover::train
