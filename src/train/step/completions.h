// Generation on all ranks of a job. The data-parallel ranks each take a share of the prompts.
#pragma once

#include "engine/generation/generator.h"
#include "train/step/loaded_model.h"

namespace drover::train {

// This data-parallel rank's share of `count` completions.
Range own_completions(const LoadedModel& model, int64_t count);
// Whether this rank speaks for the others that have that share.
bool leads_own_completions(const LoadedModel& model);

struct Decoding {
  int64_t max_new_tokens = 0;
  kernels::SamplingOptions sampling;
  int64_t batch_size = 1;
  int64_t group = 1;  // The neighbours that have the same prompt.
  bool merges_lora = false;
  engine::Responder* responder = nullptr;  // It numbers the requests from this rank's first.
};

// All ranks call it with the same requests, and get every completion.
std::vector<engine::Completion> complete(const LoadedModel& model, std::span<const engine::Request> requests,
                                         const Decoding& decoding);

// Without the stop token.
std::string text_of(const LoadedModel& model, const engine::Completion& completion, bool skips_special_tokens);

}  // namespace drover::train
