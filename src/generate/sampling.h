// Choosing the next token.
#pragma once

#include <span>

#include "text/tokenizer/tokenizer.h"

namespace drover {

// They apply in this order, as in transformers.
struct SamplingOptions {
  double temperature = 0;  // 0 takes the first highest logit.
  int64_t top_k = 0;       // 0 for all.
  double top_p = 1;
};

struct SampledToken {
  TokenId token = 0;
  double entropy = 0;  // Of the softmax at that temperature, over all tokens.
};

// `uniform`, in [0, 1), picks from the softmax. The logits are finite.
SampledToken sample_token(std::span<const float> logits, const SamplingOptions& options, double uniform);

}  // namespace drover
