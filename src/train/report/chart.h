// A line chart as inline SVG, which needs no script.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace drover::train {

struct Series {
  int colour = 0;  // The page's style has the classes c0 to c7.
  bool is_dashed = false;
  std::vector<std::pair<double, double>> points;  // In the order of the steps.
};

// Empty without a point. A long series is drawn as the means of equal stretches.
std::string line_chart(std::string_view title, const std::vector<Series>& all, bool starts_at_zero);

}  // namespace drover::train
