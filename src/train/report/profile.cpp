#include "train/report/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/words.h"

namespace drover::train {
namespace {

struct Total {
  std::string_view name;
  std::string_view kernel;
  int64_t calls = 0;
  double seconds = 0;
  int64_t peak_bytes = 0;
};

// The longest first.
std::vector<Total> totals_of(const Trace& trace, SpanKind kind) {
  std::vector<Total> totals;
  for (const Trace::Event& event : trace.events()) {
    if (event.kind != kind) continue;
    const std::string_view kernel = event.kernel != nullptr ? event.kernel : "";
    auto total =
        std::ranges::find_if(totals, [&](const Total& it) { return it.name == event.name && it.kernel == kernel; });
    if (total == totals.end()) total = totals.insert(total, {event.name, kernel});
    ++total->calls;
    total->seconds += kind == SpanKind::phase ? event.seconds : event.own_seconds;
    total->peak_bytes = std::max(total->peak_bytes, event.peak_bytes);
  }
  std::ranges::stable_sort(totals, std::greater(), &Total::seconds);
  return totals;
}

}  // namespace

std::string chrome_trace(const Trace& trace, int64_t rank) {
  Json events = Json::array(
      {{{"ph", "M"}, {"pid", rank}, {"name", "process_name"}, {"args", {{"name", fmt::format("rank {}", rank)}}}}});
  for (const Trace::Event& event : trace.events()) {
    Json details = Json::object();
    if (event.unit >= 0) details["unit"] = event.unit;
    if (event.kernel != nullptr) details["kernel"] = event.kernel;
    if (event.kind == SpanKind::phase) details["peak_tensor_bytes"] = event.peak_bytes;
    events.push_back({{"ph", "X"},
                      {"pid", rank},
                      {"tid", 0},
                      {"name", event.name},
                      {"cat", std::array{"phase", "operation", "wait"}[static_cast<size_t>(event.kind)]},
                      {"ts", 1e6 * event.start},
                      {"dur", 1e6 * event.seconds},
                      {"args", details}});
  }
  return Json{{"traceEvents", events}}.dump() + "\n";
}

std::string profile_table(const Trace& trace, double seconds) {
  std::string text;
  const auto add_heading = [&](const char* title, const char* last) {
    text += fmt::format("{:<26}{:>8}{:>12}{:>8}{}\n", title, "Calls", "ms", "Share", last);
  };
  const auto add_line = [&](const Total& total, const std::string& last = "") {
    text +=
        fmt::format("  {:<24}{:>8}{:>12.1f}{:>7.1f}%{}\n", total.name, total.calls > 0 ? format_count(total.calls) : "",
                    1e3 * total.seconds, 100 * total.seconds / seconds, last);
  };
  Total rest{.name = "all else", .seconds = seconds};
  for (const SpanKind kind : {SpanKind::wait, SpanKind::operation}) {
    add_heading(kind == SpanKind::wait ? "Waiting for" : "Operation", kind == SpanKind::wait ? "" : "  Kernel");
    for (const Total& total : totals_of(trace, kind)) {
      add_line(total, total.kernel.empty() ? "" : fmt::format("  {}", total.kernel));
      rest.seconds -= total.seconds;
    }
  }
  add_line(rest);
  add_heading("Phase", "  Tensors at most");
  for (const Total& total : totals_of(trace, SpanKind::phase))
    add_line(total, fmt::format("{:>17}", format_bytes(total.peak_bytes)));
  return text;
}

}  // namespace drover::train
