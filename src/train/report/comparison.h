// The tables at the top of a report, as HTML.
#pragma once

#include "train/report/reported_run.h"

namespace drover::train {

std::vector<std::string> lead_metrics_of(const std::vector<ReportedRun>& runs);

std::string results_table(const std::vector<ReportedRun>& runs);
std::string differing_settings_table(const std::vector<ReportedRun>& runs);  // Empty for one run.

}  // namespace drover::train
