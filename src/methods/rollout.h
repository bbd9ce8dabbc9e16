// A step's completions, which every rank has whole.
#pragma once

#include "generate/generator.h"
#include "objectives/means.h"
#include "run/loaded_model.h"

namespace drover {

struct Rollout {
  struct Reply {
    int64_t prompt = 0;  // In `prompts`.
    Completion completion;
    std::string text;
    int64_t first_token = 0;                    // Among those of all completions.
    std::vector<std::optional<double>> scores;  // For each of `trl.rewards`, unweighted.
    std::optional<double> reward;               // Unset if all of them are.
  };

  const SampleSet& prompts;
  std::vector<Reply> replies;  // A prompt's are neighbours.
  RowSet rows;                 // For each, its prompt and its completion, whose tokens are the targets.

  int64_t tokens() const { return rows.samples.targets(); }
  std::vector<std::optional<double>> rewards() const;
  // The elements of `values`, which has one for each completion token, that are of these rows.
  std::vector<float> select(const std::vector<float>& values, std::span<const Row> some) const;
  // Rewards, lengths and entropy.
  Means means(const TrlConfig& trl) const;
  // For completions.jsonl.
  std::vector<std::string> lines(const TrlConfig& trl, int64_t step) const;
};

// Gives each of `rows`, which hold one prompt, `group` completions. Each has random numbers of its own, from `step` and
// its place in the step, or in an evaluation from its prompt. All ranks call it.
Rollout sample_rollout(const LoadedModel& policy, const SampleSet& prompts, std::span<const Row> rows, int64_t group,
                       std::optional<int64_t> step);

// A data-parallel rank's replies.
Range own_replies(const LoadedModel& policy, const Rollout& rollout);
// Whether this rank speaks for the others that have those.
bool leads_own_replies(const LoadedModel& policy);

}  // namespace drover
