#include "train/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "train/report/html.h"

namespace drover::train {
namespace {

using Points = std::vector<std::pair<double, double>>;

constexpr double left = 58, right = 350, top = 10, bottom = 176;

Points thinned(Points points) {
  constexpr size_t most = 400;
  std::erase_if(points, [](const auto& point) { return !(std::abs(point.second) < 1e100); });
  const size_t stretch = (points.size() + most - 1) / most;
  Points means;
  for (size_t index = 0; index < points.size(); ++index) {
    if (index % stretch == 0) means.emplace_back();
    const auto count = static_cast<double>(std::min(stretch, points.size() - index / stretch * stretch));
    means.back().first += points[index].first / count;
    means.back().second += points[index].second / count;
  }
  return means;
}

// It ends on round numbers.
struct Axis {
  Axis(double least, double most, double finest) {
    const double rough = std::max({(most - least) / 4, std::abs(most) / 1000, finest});
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    step = decade * (rough <= decade ? 1 : rough <= 2 * decade ? 2 : rough <= 5 * decade ? 5 : 10);
    first = std::floor(least / step);
    steps = std::max(1, static_cast<int>(std::ceil(most / step - 1e-9) - first));
  }

  double tick(int index) const { return (first + index) * step; }
  double place(double value, double from, double to) const {
    return from + (to - from) * (value / step - first) / steps;
  }

  double step, first;
  int steps;
};

}  // namespace

std::string line_chart(std::string_view title, const std::vector<Series>& all, bool starts_at_zero) {
  std::vector<Points> lines;
  double last_step = 0, least = starts_at_zero ? 0 : INFINITY, most = -INFINITY;
  for (const Series& series : all) {
    for (const auto& [step, value] : lines.emplace_back(thinned(series.points))) {
      last_step = std::max(last_step, step);
      least = std::min(least, value);
      most = std::max(most, value);
    }
  }
  if (most < least) return "";
  const Axis across(0, last_step, 1), up(least, most, most == 0 && least == 0 ? 1 : 1e-30);
  std::string svg = fmt::format(
      R"(<figure><figcaption>{0}</figcaption><svg viewBox="0 0 372 200" role="img" aria-label="{0} by step">)",
      escaped(title));
  for (int index = 0; index <= up.steps; ++index) {
    const double y = up.place(up.tick(index), bottom, top);
    svg +=
        fmt::format(R"(<path class="rule" d="M{} {:.1f}H{}"/><text x="{}" y="{:.1f}" text-anchor="end">{:.6g}</text>)",
                    left, y, right, left - 6, y + 4, up.tick(index));
  }
  for (int index = 0; index <= across.steps; ++index) {
    svg += fmt::format(R"(<text x="{:.1f}" y="194" text-anchor="middle">{:.0f}</text>)",
                       across.place(across.tick(index), left, right), across.tick(index));
  }
  for (size_t index = 0; index < all.size(); ++index) {
    std::string path, dots;
    for (const auto& [step, value] : lines[index]) {
      const double x = across.place(step, left, right), y = up.place(value, bottom, top);
      path += fmt::format("{:.1f},{:.1f} ", x, y);
      if (lines[index].size() <= 12 && !all[index].is_dashed)
        dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x, y);
    }
    svg += fmt::format(R"(<g class="c{}"><polyline {}points="{}"/>{}</g>)", all[index].colour % 8,
                       all[index].is_dashed ? R"(stroke-dasharray="5 4" )" : "", path, dots);
  }
  return svg + "</svg></figure>\n";
}

}  // namespace drover::train
