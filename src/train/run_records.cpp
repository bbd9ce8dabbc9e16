#include "train/run_records.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/log.h"
#include "data/summary.h"
#include "train/plan_report.h"
#include "train/report/page.h"

namespace drover::train {
namespace {

std::string describe_data(const config::Config& config, const data::PreparedData& data,
                          const data::TrainingSequences& sequences) {
  if (sequences.plan() == nullptr) return sequences.describe();
  data::DataSummary summary(config);
  summary.add(data.train, std::ssize(sequences.plan()->sequences()));
  summary.add(data.tally);
  return summary.text(sequences.steps());
}

}  // namespace

RunRecords::RunRecords(const config::Config& config, const RunPlan& plan, const data::PreparedData& data,
                       const data::TrainingSequences& sequences, const std::optional<fs::path>& earlier)
    : folder_(config.output_dir), metrics_(folder_, earlier, config.writes_completions(), config.use_tensorboard) {
  Json summary = read_json_object(folder_ / checkpoint::summary_file_name);  // It already lists the run's files.
  summary.update({{"base_model", config.base_model},
                  {"planned_bytes", plan.fit.memory.device.total()},
                  {"plan", plan_as_text(plan)},
                  {"data", describe_data(config, data, sequences)}});
  write_file(folder_ / checkpoint::summary_file_name, json_line(summary) + "\n");
  if (config.wandb_project) wandb_.emplace(folder_, earlier && fs::equivalent(*earlier / "..", folder_));
}

RunRecords::~RunRecords() {
  try {
    write_file(folder_ / checkpoint::report_file_name, report_page({folder_}));
  } catch (const std::exception& error) {
    log_warning(std::string("there is no report: ") + error.what());
  }
}

}  // namespace drover::train
