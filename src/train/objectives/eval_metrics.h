// `eval_metrics`: the model answers held-out prompts greedily, and each metric scores the answers.
#pragma once

#include "train/objectives/reward_functions.h"
#include "train/report/metrics.h"
#include "train/setup/data_checks.h"

namespace drover::train {

// All ranks make each call.
class EvalMetrics {
 public:
  // Tries the metrics out, and takes their models' memory. Keeps the references.
  EvalMetrics(const LoadedModel& model, Toolbox* tools, PreparedRun& run, const plan::Fit& fit,
              const TrainerState& state);

  void load();
  // Adds the scores and the answers to `evaluation`. Throws StepFailure.
  void add_to(Evaluation& evaluation, const TrainerState& state) const;

 private:
  const LoadedModel& model_;
  Toolbox* tools_;
  const std::vector<config::RewardConfig>& metrics_;
  const data::SampleSet& questions_;
  std::deque<LoadedModel> reward_models_;
  RewardFunctions functions_;
};

}  // namespace drover::train
