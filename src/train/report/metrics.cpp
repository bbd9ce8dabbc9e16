#include "train/report/metrics.h"

#include "base/json.h"

namespace drover::train {

Json Evaluation::fields() const {
  Json json = {{"eval_loss", loss}, {"eval_tokens", tokens}};
  for (const auto& [metric, value] : extra_metrics) json["eval_" + metric] = value;
  for (const Evaluation& dataset : datasets) {
    json["eval_loss/" + dataset.name] = dataset.loss;
    json["eval_tokens/" + dataset.name] = dataset.tokens;
    for (const auto& [metric, value] : dataset.extra_metrics) json["eval_" + metric + "/" + dataset.name] = value;
  }
  return json;
}

void for_each_step_line(const fs::path& path, const std::function<void(const Json&)>& visit) {
  std::ifstream stream(path);
  std::string text;
  for (int64_t number = 1; std::getline(stream, text); ++number) {
    if (text.find_first_not_of(" \t\r") == std::string::npos) continue;
    // Drover's lines are flat, and copying a deeply nested one would overflow the stack.
    const auto is_shallow = [](int depth, Json::parse_event_t, Json&) { return depth < 4; };
    const Json line = Json::parse(text, is_shallow, /*allow_exceptions=*/false);
    if (line.is_object() && line.value("step", Json()).is_number_integer()) {
      visit(line);
    } else if (!stream.eof() || text.find('\r') != std::string::npos) {
      throw InputError({path.string(), number}, "the line is not a JSON object with a `step`",
                       "Remove or fix the line");
    }
  }
}

std::vector<Json> read_step_lines(const fs::path& path) {
  std::vector<Json> lines;
  for_each_step_line(path, [&](const Json& line) { lines.push_back(line); });
  return lines;
}

Json last_metrics(const fs::path& run_folder) {
  Json training = Json::object(), evaluation = Json::object();
  for_each_step_line(run_folder / checkpoint::metrics_file_name,
                     [&](const Json& line) { (line.contains("eval_loss") ? evaluation : training) = line; });
  if (!evaluation.empty()) evaluation["eval_step"] = evaluation.at("step");
  evaluation.erase("step");
  training.update(evaluation);
  return training;
}

MetricsFile::MetricsFile(const fs::path& folder, const std::optional<fs::path>& earlier, bool has_completions,
                         bool has_events)
    : metrics_(folder / checkpoint::metrics_file_name, earlier) {
  if (has_completions) completions_.emplace(folder / checkpoint::completions_file_name, earlier);
  if (has_events) {
    events_.emplace(folder, read_step_lines(folder / checkpoint::metrics_file_name));
  } else {
    EventFile::remove_from(folder);
  }
}

void MetricsFile::add_line(const Json& line) {
  metrics_.add(json_line(line));
  if (events_) events_->add(line);
}

void MetricsFile::copy_to(const fs::path& folder, int64_t most_bytes) const {
  metrics_.copy_to(folder, most_bytes);
  if (completions_) completions_->copy_to(folder, most_bytes);
}

void MetricsFile::add(const StepMetrics& metrics) {
  Json line({{"step", metrics.step},
             {"epoch", metrics.epoch},
             {"loss", metrics.loss},
             {"grad_norm", metrics.grad_norm},
             {"learning_rate", metrics.learning_rate},
             {"tokens", metrics.tokens},
             {"trained_tokens", metrics.trained_tokens},
             {"step_time", metrics.step_time},
             {"tokens_per_sec", metrics.tokens_per_second()},
             {"tflops_per_device", metrics.flops / metrics.step_time / 1e12},
             {"peak_memory_bytes", metrics.peak_memory_bytes}});
  if (const auto& routers = metrics.routers) {
    line["aux_loss"] = routers->aux_loss;
    line["expert_load"] = routers->expert_load;
    line["expert_load_max"] = routers->expert_load_max;
    line["expert_dropped"] = routers->expert_dropped;
  }
  for (const auto& [metric, value] : metrics.extra_metrics) line[metric] = value;
  add_line(line);
  for (const std::string& completion : metrics.completions) completions_.value().add(completion);
}

void MetricsFile::add(int64_t step, const Evaluation& evaluation) {
  Json line = {{"step", step}};
  line.update(evaluation.fields());
  add_line(line);
  for (const std::string& answer : evaluation.answers) completions_.value().add(answer);
}

}  // namespace drover::train
