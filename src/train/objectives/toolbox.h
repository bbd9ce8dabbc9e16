// Completions of several turns, with `trl.tools` and `trl.environment_factory`.
#pragma once

#include "data/record_templates.h"
#include "train/objectives/rollout.h"
#include "train/objectives/tool_turns.h"

namespace drover::train {

// All ranks make each call.
class Toolbox {
 public:
  // Imports the tools. Throws InputError if that fails, or the chat template cannot call them. Keeps the reference.
  explicit Toolbox(const LoadedModel& policy);

  // Adds a reply to `rollout` for each of `draws`, with its environment's reward. Throws StepFailure.
  void complete(std::span<const Draw> draws, Decoding decoding, Rollout& rollout);
  // Resets environments for a made-up rollout, so that rewards can be tried on it. Throws InputError for any of its
  // `prompts` that could not start.
  void try_out(Rollout& rollout);

 private:
  struct Start {
    Json prompt;  // With the environment's observation.
    std::vector<data::TokenId> ids;
    ToolTurns::Conversation conversation;
  };

  std::string environment_of(const Json& record, const Place& place) const;
  Start start_of(const data::Sample& prompt, const std::string& observation) const;
  std::vector<Start> start(const data::SampleSet& prompts, std::span<const Draw> draws);
  Json outcome_of(const ToolTurns::Conversation& conversation);

  const LoadedModel& policy_;
  const config::Config& config_;
  Place place_;
  data::RecordTemplates templates_;
  data::CallSyntax syntax_;
  PythonTools python_;
  Json schemas_;  // A list for each environment's name.
  bool has_dropped_results_ = false;
};

}  // namespace drover::train
