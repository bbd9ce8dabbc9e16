// metrics.jsonl: a line for each logged step and each evaluation. And completions.jsonl, with some of each rollout
// and the answers that an evaluation scored.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json_fwd.h"
#include "checkpoint/written_files.h"
#include "train/losses/means.h"
#include "train/losses/router_metrics.h"
#include "train/report/line_file.h"
#include "train/report/tensorboard.h"

namespace drover::train {

struct StepMetrics {
  int64_t step = 0;
  double epoch = 0;
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  double step_time = 0;
  double flops = 0;               // Of each rank, on average.
  int64_t peak_memory_bytes = 0;  // Of the largest.
  std::optional<RouterMetrics> routers;
  NamedMetrics extra_metrics;            // The objective's own.
  std::vector<std::string> completions;  // Lines for completions.jsonl.

  double tokens_per_second() const { return static_cast<double>(tokens) / step_time; }
};

struct Evaluation {
  double loss = 0;
  int64_t tokens = 0;  // Those that count in the loss.
  std::string name;
  std::vector<Evaluation> datasets;  // Each one's own, if there are several.
  NamedMetrics extra_metrics;
  std::vector<std::string> answers;  // Lines for completions.jsonl.

  Json fields() const;  // As metrics.jsonl and `drover evaluate` name them.
};

// The objects of a file of JSON lines. A missing file has none, and a last line that is still being written is left
// out. Throws InputError for any other that is not an object with a whole `step`.
void for_each_step_line(const fs::path& path, const std::function<void(const Json&)>& visit);
std::vector<Json> read_step_lines(const fs::path& path);

// The fields of a run's last step and of its last evaluation, whose step is `eval_step`.
Json last_metrics(const fs::path& run_folder);

class MetricsFile {
 public:
  // `earlier` is the checkpoint that the run goes on from.
  MetricsFile(const fs::path& folder, const std::optional<fs::path>& earlier, bool has_completions, bool has_events);

  void copy_to(const fs::path& folder, int64_t most_bytes) const;

  void add(const StepMetrics& metrics);
  void add(int64_t step, const Evaluation& evaluation);

 private:
  void add_line(const Json& line);

  LineFile metrics_;
  std::optional<EventFile> events_;
  std::optional<LineFile> completions_;
};

}  // namespace drover::train
