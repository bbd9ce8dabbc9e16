// A step's completions, which every rank has whole.
#pragma once

#include "engine/generation/generator.h"
#include "train/losses/means.h"
#include "train/step/loaded_model.h"

namespace drover::train {

struct Rollout {
  struct Reply {
    int64_t prompt = 0;  // In `prompts`.
    engine::Completion completion;
    std::string text;
    int64_t first_token = 0;                    // Among those of all completions.
    std::vector<std::optional<double>> scores;  // For each of `trl.rewards`, unweighted.
    std::optional<double> reward;               // Unset if all of them are.
  };

  const data::SampleSet& prompts;
  std::vector<Reply> replies;   // A prompt's are neighbours.
  data::SequenceSet sequences;  // For each, its prompt and its completion, whose tokens are the targets.

  int64_t tokens() const { return sequences.samples.targets(); }
  std::vector<std::optional<double>> rewards() const;
  // The elements of `values`, which has one for each completion token, that are of these sequences.
  std::vector<float> select(const std::vector<float>& values, std::span<const data::Sequence> some) const;
  // Rewards, lengths and entropy.
  Means means(const config::TrlConfig& trl) const;
  // For completions.jsonl.
  std::vector<std::string> lines(const config::TrlConfig& trl, int64_t step) const;
};

// Gives each of `sequences`, which hold one prompt, `group` completions. Each has random numbers of its own, from
// `step` and its place in the step, or in an evaluation from its prompt. All ranks call it.
Rollout sample_rollout(const LoadedModel& policy, const data::SampleSet& prompts,
                       std::span<const data::Sequence> sequences, int64_t group, std::optional<int64_t> step);

// A data-parallel rank's replies.
Range own_replies(const LoadedModel& policy, const Rollout& rollout);
// Whether this rank speaks for the others that have those.
bool leads_own_replies(const LoadedModel& policy);

}  // namespace drover::train
