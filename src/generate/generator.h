// Continues prompts, many at once and a token at a time, with a key/value cache.
#pragma once

#include <functional>

#include "base/random.h"
#include "engine/engine.h"
#include "generate/sampling.h"

namespace drover {

struct GenerationOptions {
  int64_t max_new_tokens = 0;
  SamplingOptions sampling;
  std::vector<TokenId> stop_tokens;
  int64_t batch_size = 1;        // The completions that are under way at once.
  int64_t prompts_per_pass = 1;  // Those that are read at once.
  // Gets each new token but a stop token. With it, the cache grows as it is needed.
  std::function<void(TokenId)> on_token;
};

struct Request {
  std::span<const TokenId> prompt;  // Not empty. Neighbours with the same one share its work and its cache.
  RandomStream random;
};

struct Completion {
  std::vector<TokenId> tokens;  // With the stop token.
  bool is_finished = false;     // Whether it has one.
  double entropy = 0;           // Summed over the tokens.
};

// The weights must be at hand. All ranks call it, and those of a data-parallel rank with the same requests.
std::vector<Completion> generate(const Engine& engine, const ModelShare& share, std::span<const Request> requests,
                                 const GenerationOptions& options);

}  // namespace drover
