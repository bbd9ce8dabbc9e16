#include "train/report/page.h"

#include <fmt/format.h>

#include <algorithm>

#include "train/report/chart.h"
#include "train/report/comparison.h"
#include "train/report/html.h"
#include "train/report/lead_metrics.h"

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
td { white-space: pre-wrap } td.number, thead th { white-space: nowrap } .wide { overflow-x: auto } .run { min-width: 11em }
small { display: block; font-weight: 400; opacity: .75 } td > div { max-height: 12em; overflow-y: auto }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr)); gap: 18px; margin-top: 22px }
figure { margin: 0 } details { margin-top: 10px } figcaption, summary { font-weight: 600 } pre { font-size: 12.5px; overflow-x: auto }
text { font-size: 11px; fill: currentColor; opacity: .75 } .rule { stroke: #8884 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.7; stroke-linejoin: round } circle { fill: currentColor }
.c0 { color: #2f7ed8 } .c1 { color: #e0731a } .c2 { color: #1f9e74 } .c3 { color: #c4549c }
.c4 { color: #8a6fdb } .c5 { color: #b3921a } .c6 { color: #d64545 } .c7 { color: #7a8794 }
</style>
)";

std::string charts(const std::vector<ReportedRun>& runs) {
  constexpr double gibibyte = 1 << 30;
  struct Kind {
    std::string field, title;
    bool starts_at_zero = true;
  };
  std::vector<Kind> kinds;
  for (const std::string& metric : lead_metrics_of(runs))
    kinds.push_back({metric, title_of(metric), metric.starts_with("eval_score/") || metric.ends_with("accuracy")});
  for (const Kind& kind :
       std::initializer_list<Kind>{{"reward", "Reward", false},
                                   {"accuracy", "Accuracy"},
                                   {"loss", "Loss", false},
                                   {"eval_loss", "Evaluation loss", false},
                                   {"kl", "KL from the reference"},
                                   {"aux_loss", "Load-balancing loss", false},
                                   {"learning_rate", "Learning rate"},
                                   {"grad_norm", "Gradient norm"},
                                   {"tokens_per_sec", "Tokens per second"},
                                   {"peak_memory_bytes", "Peak memory in GiB, and the plan (dashed)"}}) {
    if (std::ranges::count(kinds, kind.field, &Kind::field) == 0) kinds.push_back(kind);
  }
  std::string html = R"(<div class="grid">)";
  for (const Kind& kind : kinds) {
    const bool is_memory = kind.field == "peak_memory_bytes";
    std::vector<Series> all;
    for (int colour = 0; const ReportedRun& run : runs) {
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

std::string completions(const ReportedRun& run) {
  if (run.completions.empty()) return "";
  std::string html = "<table><thead><tr><th>Step</th><th>Prompt</th><th>Completion</th><th>Reward</th></tr></thead>\n";
  for (const Json& line : run.completions) {
    html += fmt::format("<tr><td class=\"number\">{}</td><td>{}</td><td>{}</td><td class=\"number\">{}</td></tr>\n",
                        text_of(line, "step"), text_of(line, "prompt"), text_of(line, "completion"),
                        text_of(line, "reward"));
  }
  return html + "</table>\n";
}

// Those with the lowest first score, and those with the highest.
std::string answers(const ReportedRun& run) {
  constexpr size_t from_each_end = 4;
  if (run.answers.empty()) return "";
  std::vector<std::string> scores;
  for (const auto& field : run.answers.front().items()) {
    if (field.key().starts_with("eval_score/")) scores.push_back(field.key());
  }
  std::vector<Json> shown = run.answers;
  if (!scores.empty())
    std::ranges::stable_sort(shown, std::less(), [&](const Json& line) { return line.value(scores.front(), Json()); });
  if (shown.size() > 2 * from_each_end) shown.erase(shown.begin() + from_each_end, shown.end() - from_each_end);
  std::string html = fmt::format(
      R"(<p>{} of {} answers at step {}, from the lowest score to the highest. completions.jsonl has them all.</p>)"
      R"(<div class="wide"><table class="answers"><thead><tr><th>Prompt</th><th>Answer</th><th>Expected</th>)",
      shown.size(), run.answers.size(), text_of(shown.front(), "step"));
  for (const std::string& score : scores) html += "<th>" + escaped(title_of(score)) + "</th>";
  html += "</tr></thead>\n";
  for (const Json& line : shown) {
    html += fmt::format(
        R"(<tr><td class="run"><div>{}</div></td><td class="run"><div>{}</div>{}</td><td class="run"><div>{}</div></td>)",
        text_of(line, "prompt"), text_of(line, "completion"),
        line.value("truncated", Json()) == true ? "<small>cut off</small>" : "", text_of(line, "expected"));
    for (const std::string& score : scores) html += fmt::format(R"(<td class="number">{}</td>)", text_of(line, score));
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string details(const ReportedRun& run) {
  std::string html = fmt::format("<h2>{}</h2>\n{}{}", escaped(run.name), answers(run), completions(run));
  for (const auto& [title, text] : {std::pair{"Data", text_of(run.summary, "data")},
                                    {"Plan", text_of(run.summary, "plan")},
                                    {"Settings", escaped(run.settings_text)}}) {
    if (!text.empty())
      html += fmt::format("<details{}><summary>{}</summary><pre>{}</pre></details>\n",
                          title == std::string_view("Data") ? " open" : "", title, text);
  }
  return html;
}

}  // namespace

std::string report_page(const std::vector<fs::path>& run_folders) {
  const std::vector<ReportedRun> runs(run_folders.begin(), run_folders.end());
  const std::string title = runs.size() == 1 ? escaped(runs.front().name) : fmt::format("{} runs", runs.size());
  std::string html = fmt::format("{0}<title>Drover: {1}</title>\n<h1>Drover: {1}</h1>\n{2}{3}{4}", head, title,
                                 results_table(runs), charts(runs), differing_settings_table(runs));
  for (const ReportedRun& run : runs) html += details(run);
  return html + "</html>\n";
}

}  // namespace drover::train
