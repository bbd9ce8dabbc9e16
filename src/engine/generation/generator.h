// Continues prompts, many at once and a token at a time, with a KV cache. When a sequence ends, the next one takes its
// place in the batch.
#pragma once

#include <functional>

#include "base/random.h"
#include "engine/engine.h"

namespace drover::engine {

struct Completion {
  std::vector<data::TokenId> tokens;  // With the stop token.
  bool is_finished = false;           // Whether it has one.
  double entropy = 0;                 // Summed over the sampled tokens.
  std::vector<int64_t> given;         // The places of the tokens that came from a Responder, in order.

  int64_t sampled_tokens() const { return std::ssize(tokens) - std::ssize(given); }
};

// Answers the model between its turns, as tools do. Ranks that have the same requests must get the same from it.
class Responder {
 public:
  virtual ~Responder() = default;

  // A request's turn has ended with a stop token. Returns whether an answer is on its way.
  virtual bool hear(int64_t request, std::span<const data::TokenId> turn) = 0;
  // Waits for those answers, in the order of their turns. An empty one ends its completion. Each may have as many
  // tokens as its entry of `room`.
  virtual std::vector<std::vector<data::TokenId>> answers(std::span<const int64_t> room) = 0;
};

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
  Responder* responder = nullptr;  // Its tokens count towards `max_new_tokens`.
};

struct Request {
  std::span<const data::TokenId> prompt;  // Not empty. Neighbours with the same one share its work and its cache.
  RandomStream random;
  std::vector<data::Image> images;  // Of the prompt.
};

// The weights must be at hand. All ranks call it, and those of a data-parallel rank with the same requests.
std::vector<Completion> generate(const Engine& engine, const params::LocalShard& shard,
                                 std::span<const Request> requests, const GenerationOptions& options);

}  // namespace drover::engine
