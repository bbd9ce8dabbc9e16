#include "train/report/page.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "base/words.h"
#include "train/report/chart.h"
#include "train/report/html.h"
#include "train/report/metrics.h"

namespace drover::train {
namespace {

constexpr const char* head = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 1180px; margin: 24px auto; padding: 0 20px }
h1 { font-size: 24px } h2 { font-size: 18px; margin-top: 28px } h1, h2, td, th { overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100% }
th, td { padding: 5px 12px 5px 0; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }
td { white-space: pre-wrap } td.number, thead th { white-space: nowrap } .wide { overflow-x: auto } .wide th { min-width: 9em }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)); gap: 18px; margin-top: 22px }
figure { margin: 0 } figcaption, summary { font-weight: 600 } pre { font-size: 12.5px; overflow-x: auto }
text { font-size: 11px; fill: currentColor; opacity: .75 } .rule { stroke: #8884 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.7; stroke-linejoin: round } circle { fill: currentColor }
.c0 { color: #2f7ed8 } .c1 { color: #e0731a } .c2 { color: #1f9e74 } .c3 { color: #c4549c }
.c4 { color: #8a6fdb } .c5 { color: #b3921a } .c6 { color: #d64545 } .c7 { color: #7a8794 }
</style>
)";

struct Run {
  explicit Run(const fs::path& folder)
      : name(folder.string()), metrics(read_step_lines(folder / checkpoint::metrics_file_name)) {
    std::error_code absent;
    if (!fs::is_regular_file(folder / checkpoint::metrics_file_name, absent))
      throw InputError({name}, fmt::format("holds no {}", checkpoint::metrics_file_name),
                       "Name the `output_dir` of a run");
    if (fs::exists(folder / checkpoint::summary_file_name, absent))
      summary = read_json_object(folder / checkpoint::summary_file_name);
    if (fs::exists(folder / "drover.yaml", absent)) settings = read_file(folder / "drover.yaml");
    for_each_step_line(folder / checkpoint::completions_file_name, [&](const Json& line) { keep_completion(line); });
  }

  // Some of the first step that has any, and of the last.
  void keep_completion(const Json& line) {
    constexpr int64_t most_of_a_step = 4;
    const auto is_of = [](const Json& other) {
      return [&](const Json& kept) { return kept["step"] == other["step"]; };
    };
    while (!completions.empty() && !is_of(completions.front())(completions.back()) && !is_of(line)(completions.back()))
      completions.pop_back();
    if (std::ranges::count_if(completions, is_of(line)) < most_of_a_step) completions.push_back(line);
  }

  std::vector<std::pair<double, double>> points(const std::string& field, double unit = 1) const {
    std::vector<std::pair<double, double>> found;
    for (const Json& line : metrics) {
      if (line.contains(field) && line[field].is_number())
        found.emplace_back(line["step"], line[field].get<double>() / unit);
    }
    return found;
  }

  std::string name;
  std::vector<Json> metrics, completions;
  Json summary = Json::object();
  std::string settings;
};

std::string text_of(const Json& object, const char* field) {
  const Json value = object.value(field, Json());
  if (value.is_number_float()) return fmt::format("{:.4g}", value.get<double>());
  return escaped(value.is_null() ? "" : value.is_string() ? value.get<std::string>() : json_line(value));
}

std::string overview(const std::vector<Run>& runs) {
  std::string html = R"(<div class="wide"><table><thead><tr><td></td>)";
  for (const char* label : {"Model", "Steps", "Last loss", "Last evaluation", "Tokens/s", "Peak memory"})
    html += fmt::format(R"(<td class="number"><b>{}</b></td>)", label);
  html += "</tr></thead>\n";
  for (int colour = 0; const Run& run : runs) {
    html += fmt::format(R"(<tr><th><span class="c{}">&#9632;</span> {}</th><td>{}</td>)", colour++ % 8,
                        escaped(run.name), text_of(run.summary, "base_model"));
    const auto last = [&](const char* field, const std::function<std::string(double)>& format) {
      const auto points = run.points(field);
      html += fmt::format(R"(<td class="number">{}</td>)", points.empty() ? "" : format(points.back().second));
    };
    const auto whole = [](double value) { return static_cast<int64_t>(std::clamp(value, 0.0, 1e18)); };
    const auto precise = [](double value) { return fmt::format("{:.4f}", value); };
    const auto count = [&](double value) { return format_count(whole(value)); };
    last("step", count);
    last("loss", precise);
    last("eval_loss", precise);
    last("tokens_per_sec", count);
    last("peak_memory_bytes", [&](double value) { return format_bytes(whole(value)); });
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string charts(const std::vector<Run>& runs) {
  constexpr double gibibyte = 1 << 30;
  struct Kind {
    const char *field, *title;
    bool starts_at_zero = true;
  };
  std::string html = R"(<div class="grid">)";
  for (const Kind& kind :
       std::initializer_list<Kind>{{"loss", "Loss", false},
                                   {"eval_loss", "Evaluation loss", false},
                                   {"reward", "Reward", false},
                                   {"kl", "KL from the reference"},
                                   {"accuracy", "Accuracy"},
                                   {"aux_loss", "Load-balancing loss", false},
                                   {"learning_rate", "Learning rate"},
                                   {"grad_norm", "Gradient norm"},
                                   {"tokens_per_sec", "Tokens per second"},
                                   {"peak_memory_bytes", "Peak memory in GiB, and the plan (dashed)"}}) {
    const bool is_memory = kind.field == std::string_view("peak_memory_bytes");
    std::vector<Series> all;
    for (int colour = 0; const Run& run : runs) {
      const Series& own = all.emplace_back(colour++, false, run.points(kind.field, is_memory ? gibibyte : 1));
      const Json planned = run.summary.value("planned_bytes", Json());
      if (!is_memory || own.points.empty() || !planned.is_number()) continue;
      const double level = planned.get<double>() / gibibyte;
      all.push_back({own.colour, true, {{0, level}, {own.points.back().first, level}}});
    }
    html += line_chart(kind.title, all, kind.starts_at_zero);
  }
  return html + "</div>\n";
}

std::string completions(const Run& run) {
  if (run.completions.empty()) return "";
  std::string html = "<table><thead><tr><th>Step</th><th>Prompt</th><th>Completion</th><th>Reward</th></tr></thead>\n";
  for (const Json& line : run.completions) {
    html += fmt::format("<tr><td class=\"number\">{}</td><td>{}</td><td>{}</td><td class=\"number\">{}</td></tr>\n",
                        text_of(line, "step"), text_of(line, "prompt"), text_of(line, "completion"),
                        text_of(line, "reward"));
  }
  return html + "</table>\n";
}

std::string details(const Run& run) {
  std::string html = fmt::format("<h2>{}</h2>\n{}", escaped(run.name), completions(run));
  for (const auto& [title, text] : {std::pair{"Data", text_of(run.summary, "data")},
                                    {"Plan", text_of(run.summary, "plan")},
                                    {"Settings", escaped(run.settings)}}) {
    if (!text.empty())
      html += fmt::format("<details{}><summary>{}</summary><pre>{}</pre></details>\n",
                          title == std::string_view("Data") ? " open" : "", title, text);
  }
  return html;
}

}  // namespace

std::string report_page(const std::vector<fs::path>& run_folders) {
  const std::vector<Run> runs(run_folders.begin(), run_folders.end());
  const std::string title = runs.size() == 1 ? escaped(runs.front().name) : fmt::format("{} runs", runs.size());
  std::string html = fmt::format("{0}<title>Drover: {1}</title>\n<h1>Drover: {1}</h1>\n{2}{3}", head, title,
                                 overview(runs), charts(runs));
  for (const Run& run : runs) html += details(run);
  return html + "</html>\n";
}

}  // namespace drover::train
