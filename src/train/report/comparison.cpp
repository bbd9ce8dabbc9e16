#include "train/report/comparison.h"

#include <algorithm>
#include <cmath>

#include "base/words.h"
#include "train/report/html.h"
#include "train/report/lead_metrics.h"

namespace drover::train {
namespace {

void add_once(const std::string& name, std::vector<std::string>& names) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

std::string setting_of(const ReportedRun& run, const std::string& key) { return run.settings.value(key, "unset"); }

std::vector<std::string> differing_keys(const std::vector<ReportedRun>& runs) {
  std::vector<std::string> keys;
  for (const ReportedRun& run : runs) {
    for (const auto& setting : run.settings.items()) {
      const auto differs = [&](const ReportedRun& other) {
        return !other.settings.empty() && setting_of(other, setting.key()) != setting_of(run, setting.key());
      };
      if (setting.key() != "output_dir" && std::ranges::any_of(runs, differs)) add_once(setting.key(), keys);
    }
  }
  return keys;
}

std::string label_of(const std::vector<ReportedRun>& runs, const ReportedRun& run) {
  return fmt::format(R"(<span class="c{}">&#9632;</span> {})", (&run - runs.data()) % 8, escaped(run.name));
}

// The last value, in bold if no other run's is better. Below it is the run's best evaluation, if that came earlier.
std::string lead_cell(const std::vector<ReportedRun>& runs, const ReportedRun& run, const std::string& metric) {
  const auto points = run.points(metric);
  if (points.empty()) return "";
  const auto merit = [&](const auto& point) { return is_lower_better(metric) ? -point.second : point.second; };
  const auto is_better = [&](const ReportedRun& other) {
    const auto theirs = other.points(metric);
    return !theirs.empty() && merit(theirs.back()) > merit(points.back());
  };
  std::string html = fmt::format("{:.4f}", points.back().second);
  if (runs.size() > 1 && std::ranges::none_of(runs, is_better)) html = "<b>" + html + "</b>";
  if (const auto best = std::ranges::max(points, {}, merit);
      metric.starts_with("eval_") && merit(best) > merit(points.back()))
    html += fmt::format("<small>{:.4f} at step {}</small>", best.second, best.first);
  return html;
}

std::string count_of(double value) { return format_count(std::llround(std::clamp(value, 0.0, 1e18))); }
std::string bytes_of(double value) { return format_bytes(std::llround(std::clamp(value, 0.0, 1e18))); }
std::string precisely(double value) { return fmt::format("{:.4f}", value); }

}  // namespace

std::vector<std::string> lead_metrics_of(const std::vector<ReportedRun>& runs) {
  std::vector<std::string> names;
  for (const ReportedRun& run : runs) {
    for (const std::string& name : lead_metrics(run.last)) add_once(name, names);
  }
  return names;
}

std::string results_table(const std::vector<ReportedRun>& runs) {
  struct Column {
    const char *field, *title;
    std::string (*text)(double);
  };
  const std::vector<std::string> leads = lead_metrics_of(runs), keys = differing_keys(runs);
  std::vector<Column> columns = {{"eval_loss", "Evaluation loss", precisely},
                                 {"loss", "Loss", precisely},
                                 {"step", "Steps", count_of},
                                 {"tokens_per_sec", "Tokens/s", count_of},
                                 {"peak_memory_bytes", "Peak memory", bytes_of}};
  std::erase_if(columns, [&](const Column& column) {
    return std::ranges::count(leads, column.field) > 0 ||
           std::ranges::none_of(runs, [&](const ReportedRun& run) { return run.last.contains(column.field); });
  });
  std::string html = R"(<div class="wide"><table id="results"><thead><tr><th>Run</th>)";
  for (const std::string& metric : leads) html += "<th>" + escaped(title_of(metric)) + "</th>";
  for (const Column& column : columns) html += fmt::format("<th>{}</th>", column.title);
  html += "<th>Model</th></tr></thead>\n";
  for (const ReportedRun& run : runs) {
    html += R"(<tr><th class="run">)" + label_of(runs, run);
    constexpr size_t most_keys = 4, longest_value = 40;  // More are only in the table of settings.
    for (const std::string& key : keys) {
      if (keys.size() <= most_keys && setting_of(run, key).size() <= longest_value)
        html += fmt::format("<small>{} {}</small>", escaped(key), escaped(setting_of(run, key)));
    }
    html += "</th>";
    for (const std::string& metric : leads)
      html += fmt::format(R"(<td class="number">{}</td>)", lead_cell(runs, run, metric));
    for (const Column& column : columns) {
      const auto points = run.points(column.field);
      html += fmt::format(R"(<td class="number">{}</td>)", points.empty() ? "" : column.text(points.back().second));
    }
    html += fmt::format("<td class=\"run\">{}</td></tr>\n", text_of(run.summary, "base_model"));
  }
  return html + "</table></div>\n";
}

std::string differing_settings_table(const std::vector<ReportedRun>& runs) {
  if (runs.size() == 1) return "";
  const std::vector<std::string> keys = differing_keys(runs);
  if (keys.empty()) return "<p>No recorded setting differs.</p>\n";
  std::string html = R"(<h2>Settings that differ</h2><div class="wide"><table id="settings"><tr><td></td>)";
  for (const ReportedRun& run : runs) html += R"(<th class="run">)" + label_of(runs, run) + "</th>";
  for (const std::string& key : keys) {
    html += fmt::format("</tr>\n<tr><th class=\"run\">{}</th>", escaped(key));
    for (const ReportedRun& run : runs)
      html += fmt::format("<td><div>{}</div></td>", run.settings.empty() ? "" : escaped(setting_of(run, key)));
  }
  return html + "</tr></table></div>\n";
}

}  // namespace drover::train
