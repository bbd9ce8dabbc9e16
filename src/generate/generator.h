// Continues a prompt, one token at a time, with a key/value cache.
#pragma once

#include <functional>

#include "base/random.h"
#include "model/decoder.h"

namespace drover {

struct GenerationOptions {
  int64_t max_new_tokens = 0;
  double temperature = 0;
  std::vector<TokenId> stop_tokens;
};

// Calls `on_token` with each new token but a stop token. Returns whether one ended it. `prompt` is not empty.
bool generate(const Decoder& decoder, const std::vector<TokenId>& prompt, const GenerationOptions& options,
              const RandomStream& random, const std::function<void(TokenId)>& on_token);

}  // namespace drover
