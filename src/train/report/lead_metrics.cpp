#include "train/report/lead_metrics.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/json.h"

namespace drover::train {
namespace {

constexpr std::string_view of_score = "eval_score/", of_evaluation = "eval_";

}  // namespace

std::vector<std::string> lead_metrics(const Json& metrics) {
  std::vector<std::string> names;
  for (const auto& [name, value] : metrics.items()) {
    if (name.starts_with(of_score)) names.push_back(name);
  }
  for (const char* name :
       {"eval_reward", "reward", "eval_accuracy", "accuracy", "eval_margin", "margin", "eval_loss", "loss"}) {
    if (!metrics.contains(name)) continue;
    names.emplace_back(name);
    break;
  }
  return names;
}

std::string title_of(const std::string& metric) {
  if (metric.starts_with(of_score)) return "Score: " + metric.substr(of_score.size());
  if (metric.starts_with(of_evaluation)) return "Evaluation " + metric.substr(of_evaluation.size());
  return static_cast<char>(std::toupper(metric.front())) + metric.substr(1);
}

std::string describe_result(const Json& metrics) {
  std::vector<std::string> parts;
  for (const std::string& name : lead_metrics(metrics)) {
    if (metrics[name].is_number()) parts.push_back(fmt::format("{} {:.4f}", name, metrics[name].get<double>()));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace drover::train
