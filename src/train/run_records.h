// What rank 0 keeps of a run beside its weights: the metrics, their followers, and the report.
#pragma once

#include "data/training_sequences.h"
#include "train/report/metrics.h"
#include "train/report/wandb.h"
#include "train/run_plan.h"

namespace drover::train {

class RunRecords {
 public:
  // Starts them afresh, or from the checkpoint that the run goes on from.
  RunRecords(const config::Config& config, const RunPlan& plan, const data::PreparedData& data,
             const data::TrainingSequences& sequences, const std::optional<fs::path>& earlier);
  RunRecords(const RunRecords&) = delete;
  RunRecords& operator=(const RunRecords&) = delete;
  ~RunRecords();  // Writes the report, however the run has ended.

  MetricsFile& metrics() { return metrics_; }

 private:
  fs::path folder_;
  MetricsFile metrics_;
  std::optional<WandbFollower> wandb_;
};

}  // namespace drover::train
