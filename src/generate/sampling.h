// Choosing the next token.
#pragma once

#include <span>

#include "text/tokenizer/tokenizer.h"

namespace drover {

// The first highest logit at temperature 0; otherwise the token that `uniform`, in [0, 1), picks from the softmax.
TokenId sample_token(std::span<const float> logits, double temperature, double uniform);

}  // namespace drover
