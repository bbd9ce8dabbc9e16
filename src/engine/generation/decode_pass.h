// One pass through the model, which gives each of its sequences a token.
#pragma once

#include "engine/generation/generator.h"
#include "model/layers/decode_cache.h"

namespace drover::engine {

// A request that is under way.
struct DecodedSequence {
  const Request* request = nullptr;
  Completion* completion = nullptr;
  int64_t index = 0;  // Among all requests.
  int64_t most_tokens = 0;
  int64_t slot = 0;          // Of its state in the cache.
  int32_t first_shared = 0;  // In the cache, the rows of its prompt
  int32_t first_own = -1;    // and of its completion, once it has any.
  int32_t turn_start = 0;    // Among the completion's tokens.

  int32_t prompt_length() const { return static_cast<int32_t>(request->prompt.size()); }
  int32_t length() const { return prompt_length() + static_cast<int32_t>(completion->tokens.size()); }
  bool is_over() const { return completion->is_finished || std::ssize(completion->tokens) >= most_tokens; }
  kernels::PastKeys past() const {
    return {first_shared, prompt_length(), std::max(first_own, 0), length() - prompt_length()};
  }
  data::TokenId token(int32_t position) const {
    return position < prompt_length() ? request->prompt[position] : completion->tokens[position - prompt_length()];
  }
};

class DecodePass final : public LossFunction {
 public:
  // Keeps the references. `entropies` is fp64 [requests], on the device, and is added to.
  DecodePass(const model::Decoder& decoder, const GenerationOptions& options, const at::Tensor& entropies)
      : decoder_(decoder), options_(options), entropies_(entropies) {}

  int64_t documents() const { return std::ssize(batch_.document_starts) - 1; }

  // A pass has only whole sequences, or only last tokens.
  void add_whole(const DecodedSequence& sequence) { add(sequence, 0, sequence.length()); }
  void add_last_token(const DecodedSequence& sequence);
  // A pass of these only fills the cache. A sequence may have several in it, in order, unless a layer keeps a state.
  void add_known_token(const DecodedSequence& sequence, int32_t position);
  // For a sequence that is so far the same as the last.
  void add_again(const DecodedSequence& sequence);

  // A pass of last tokens may run again. Its tables then advance on the device, so that only token ids are copied.
  void run(const Engine& engine, const Schedule& schedule, model::DecodeCache& cache);

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;

 private:
  void add(const DecodedSequence& sequence, int32_t first, int32_t end);
  void upload();
  void advance();

  const model::Decoder& decoder_;
  const GenerationOptions& options_;
  const at::Tensor& entropies_;
  data::MicroBatch batch_{.document_starts = {0}};
  std::vector<int64_t> token_slots_;
  std::vector<kernels::PastKeys> past_;
  std::vector<DecodedSequence> sequences_;
  std::vector<int64_t> documents_;  // Of each sequence.
  bool samples_ = true;

  model::DecodeCache::Step step_;
  at::Tensor counters_;  // What grows by one with each token: positions, cache rows, and the indices of random numbers.
  at::Tensor requests_, last_rows_;
  ops::Draws draws_;
  std::vector<double> tokens_;  // As they travel between pipeline stages.
};

}  // namespace drover::engine
