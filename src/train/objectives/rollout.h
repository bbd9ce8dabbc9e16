// The completions of a step or an evaluation, which every rank has whole.
#pragma once

#include "base/json.h"
#include "train/losses/means.h"
#include "train/step/completions.h"

namespace drover::train {

inline Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

struct Rollout {
  struct Reply {
    int64_t prompt = 0;  // In `prompts`.
    engine::Completion completion;
    std::string text;                           // With tools, that of the last turn.
    int64_t first_token = 0;                    // Among those of all completions.
    std::vector<std::optional<double>> scores;  // For each reward, unweighted.
    std::optional<double> reward;               // Unset if all of them are.
    Json logged = Json::object();               // What reward functions have added to its line.
    Json chat = Json::object();  // With tools: the `prompt` as the model got it, and the `messages` that followed.
  };

  const data::SampleSet& prompts;
  std::vector<Reply> replies;   // A prompt's are neighbours.
  data::SequenceSet sequences;  // For each, its prompt and its completion, whose sampled tokens are the targets.
  Means logged;                 // By reward functions and tools.

  Reply& add(int64_t prompt, std::span<const data::TokenId> prompt_ids, engine::Completion completion,
             std::string text);
  int64_t tokens() const { return sequences.samples.targets(); }
  std::vector<std::optional<double>> rewards() const;
  // The elements of `values`, which has one for each completion token, that are of these sequences.
  std::vector<float> select(const std::vector<float>& values, std::span<const data::Sequence> some) const;
  // Rewards, lengths and entropy.
  Means means(const config::TrlConfig& trl) const;
  // For completions.jsonl.
  std::vector<std::string> lines(const config::TrlConfig& trl, int64_t step) const;
  Json line_of(const Reply& reply, int64_t step) const;  // Without its scores.
};

class Toolbox;

// A completion that is to be made.
struct Draw {
  int64_t prompt = 0;
  RandomStream random;
};

// `tools` is null for a run without any. All ranks call it.
Rollout complete_prompts(const LoadedModel& policy, Toolbox* tools, const data::SampleSet& prompts,
                         std::span<const Draw> draws, const Decoding& decoding, bool skips_special_tokens);

// Gives each of `sequences`, which hold one prompt, `group` completions. Each has random numbers of its own, from
// `step` and its place in the step, or in an evaluation from its prompt. All ranks call it.
Rollout sample_rollout(const LoadedModel& policy, Toolbox* tools, const data::SampleSet& prompts,
                       std::span<const data::Sequence> sequences, int64_t group, std::optional<int64_t> step);

}  // namespace drover::train
