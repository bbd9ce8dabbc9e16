// What a report shows of a run's folder.
#pragma once

#include "base/json.h"

namespace drover::train {

struct ReportedRun {
  // Throws InputError for a folder without metrics. Any of its other files may be missing.
  explicit ReportedRun(const fs::path& folder);

  std::vector<std::pair<double, double>> points(const std::string& field, double unit = 1) const;

  std::string name;
  std::vector<Json> metrics;
  Json last;                      // As last_metrics() gives them.
  std::vector<Json> completions;  // Some of the first rollout, and of the last.
  std::vector<Json> answers;      // All of the last evaluation.
  Json summary = Json::object();
  std::string settings_text;
  Json settings = Json::object();  // Each value as text, by its dotted path.
};

}  // namespace drover::train
