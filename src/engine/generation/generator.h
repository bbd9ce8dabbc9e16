// Continues prompts, many at once and a token at a time, with a KV cache. When a sequence ends, the next one takes its
// place in the batch.
#pragma once

#include <functional>

#include "base/random.h"
#include "engine/engine.h"

namespace drover::engine {

struct GenerationOptions {
  int64_t max_new_tokens = 0;
  kernels::SamplingOptions sampling;
  std::vector<data::TokenId> stop_tokens;
  int64_t batch_size = 1;        // The completions that are under way at once.
  int64_t prompts_per_pass = 1;  // Those that are read at once.
  int64_t cached_prompts = 1;    // Those that the cache has room for. A prompt stays until its last completion ends.
  bool merges_weights = false;   // As in model::DecodeCache.
  // Gets each new token but a stop token. With it, the cache grows as it is needed.
  std::function<void(data::TokenId)> on_token;
};

struct Request {
  std::span<const data::TokenId> prompt;  // Not empty. Neighbours with the same one share its work and its cache.
  RandomStream random;
};

struct Completion {
  std::vector<data::TokenId> tokens;  // With the stop token.
  bool is_finished = false;           // Whether it has one.
  double entropy = 0;                 // Summed over the tokens.
};

// The weights must be at hand. All ranks call it, and those of a data-parallel rank with the same requests.
std::vector<Completion> generate(const Engine& engine, const params::LocalShard& shard,
                                 std::span<const Request> requests, const GenerationOptions& options);

}  // namespace drover::engine
