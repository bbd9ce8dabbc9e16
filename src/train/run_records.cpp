#include "train/run_records.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/log.h"
#include "data/summary.h"
#include "report/page.h"
#include "train/plan_report.h"

namespace drover {
namespace {

std::string describe_data(const Config& config, const PreparedData& data, const TrainingRows& rows) {
  if (rows.plan() == nullptr) return rows.describe();
  DataSummary summary(config);
  summary.add(data.train, std::ssize(rows.plan()->rows()));
  summary.add(data.tally);
  return summary.text(rows.steps());
}

}  // namespace

RunRecords::RunRecords(const Config& config, const RunPlan& plan, const PreparedData& data, const TrainingRows& rows,
                       const std::optional<fs::path>& earlier)
    : folder_(config.output_dir), metrics_(folder_, earlier, config.has_rollouts(), config.use_tensorboard) {
  Json summary = read_json_object(folder_ / summary_file_name);  // It already lists the run's files.
  summary.update({{"base_model", config.base_model},
                  {"planned_bytes", plan.fit.memory.device.total()},
                  {"plan", plan_as_text(plan)},
                  {"data", describe_data(config, data, rows)}});
  write_file(folder_ / summary_file_name, json_line(summary) + "\n");
  if (config.wandb_project) wandb_.emplace(folder_, earlier && fs::equivalent(*earlier / "..", folder_));
}

RunRecords::~RunRecords() {
  try {
    write_file(folder_ / report_file_name, report_page({folder_}));
  } catch (const std::exception& error) {
    log_warning(std::string("there is no report: ") + error.what());
  }
}

}  // namespace drover
