// KTO estimates the policy's KL divergence on prompts with other samples' replies.
#pragma once

#include "data/samples.h"

namespace drover {

class Mismatches {
 public:
  // Keeps the reference. No mismatch has more tokens than `most_tokens`.
  Mismatches(const SampleSet& samples, int64_t most_tokens)
      : samples_(samples), most_tokens_(most_tokens), partners_(samples.size(), -1) {}

  // Rows like these. As in TRL, a sample takes the reply of the one before it in the first batch that it is in, and
  // keeps that for later epochs.
  RowSet of(std::span<const Row> rows);

 private:
  const SampleSet& samples_;
  int64_t most_tokens_;
  std::vector<int64_t> partners_;
};

}  // namespace drover
