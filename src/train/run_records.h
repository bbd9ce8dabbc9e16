// What rank 0 keeps of a run beside its weights: the metrics, their followers, and the report.
#pragma once

#include "data/training_rows.h"
#include "report/metrics.h"
#include "report/wandb.h"
#include "train/run_plan.h"

namespace drover {

class RunRecords {
 public:
  // Starts them afresh, or from the checkpoint that the run goes on from.
  RunRecords(const Config& config, const RunPlan& plan, const PreparedData& data, const TrainingRows& rows,
             const std::optional<fs::path>& earlier);
  RunRecords(const RunRecords&) = delete;
  RunRecords& operator=(const RunRecords&) = delete;
  ~RunRecords();  // Writes the report, however the run has ended.

  MetricsFile& metrics() { return metrics_; }

 private:
  fs::path folder_;
  MetricsFile metrics_;
  std::optional<WandbFollower> wandb_;
};

}  // namespace drover
