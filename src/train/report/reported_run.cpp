#include "train/report/reported_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "config/sweep.h"
#include "config/yaml_reader.h"
#include "train/report/metrics.h"

namespace drover::train {
namespace {

void keep_completion(const Json& line, std::vector<Json>& kept) {
  constexpr int64_t most_of_a_step = 4;
  const auto is_of = [](const Json& other) { return [&](const Json& one) { return one["step"] == other["step"]; }; };
  while (!kept.empty() && !is_of(kept.front())(kept.back()) && !is_of(line)(kept.back())) kept.pop_back();
  if (std::ranges::count_if(kept, is_of(line)) < most_of_a_step) kept.push_back(line);
}

void keep_answer(const Json& line, std::vector<Json>& kept) {
  if (!kept.empty() && kept.back()["step"] != line["step"]) kept.clear();
  kept.push_back(line);
}

void flatten(const config::Value& value, const std::string& path, Json& settings) {
  const bool is_mapping = value.kind == config::Value::Kind::mapping;
  if (!is_mapping && std::ranges::none_of(value.items, &config::Value::is_collection)) {
    if (value.kind != config::Value::Kind::null) settings[path] = config::flow_text(value);
    return;
  }
  for (size_t index = 0; const config::Value& item : value.items)
    flatten(item, (path.empty() ? "" : path + ".") + (is_mapping ? item.key : std::to_string(index++)), settings);
}

}  // namespace

ReportedRun::ReportedRun(const fs::path& folder)
    : name(folder.string()),
      metrics(read_step_lines(folder / checkpoint::metrics_file_name)),
      last(last_metrics(folder)) {
  std::error_code absent;
  if (!fs::is_regular_file(folder / checkpoint::metrics_file_name, absent))
    throw InputError({name}, fmt::format("holds no {}", checkpoint::metrics_file_name),
                     "Name the `output_dir` of a run");
  if (fs::exists(folder / checkpoint::summary_file_name, absent))
    summary = read_json_object(folder / checkpoint::summary_file_name);
  if (const fs::path file = folder / checkpoint::settings_file_name; fs::exists(file, absent)) {
    settings_text = read_file(file);
    config::Findings ignored;
    flatten(config::read_yaml_file(file, ignored), "", settings);
  }
  for_each_step_line(folder / checkpoint::completions_file_name, [&](const Json& line) {
    line.contains("reward") || !line.contains("expected") ? keep_completion(line, completions)
                                                          : keep_answer(line, answers);
  });
}

std::vector<std::pair<double, double>> ReportedRun::points(const std::string& field, double unit) const {
  std::vector<std::pair<double, double>> found;
  for (const Json& line : metrics) {
    if (line.contains(field) && line[field].is_number())
      found.emplace_back(line["step"], line[field].get<double>() / unit);
  }
  return found;
}

}  // namespace drover::train
