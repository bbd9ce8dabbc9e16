#include "report/metrics.h"

#include <cerrno>

#include "base/disk.h"
#include "base/json.h"

namespace drover {

Json Evaluation::fields() const {
  Json json = {{"eval_loss", loss}, {"eval_tokens", tokens}};
  for (const Evaluation& dataset : datasets) {
    json["eval_loss/" + dataset.name] = dataset.loss;
    json["eval_tokens/" + dataset.name] = dataset.tokens;
  }
  return json;
}

MetricsFile::MetricsFile(const fs::path& folder, const std::optional<fs::path>& earlier)
    : path_(folder / metrics_file_name) {
  if (earlier) copy_file_whole(*earlier / metrics_file_name, path_);
  stream_.open(path_, earlier ? std::ios::app : std::ios::trunc);
  check();
}

void MetricsFile::copy_to(const fs::path& folder) const {
  // A file that someone removed is no reason to lose the checkpoint.
  if (!fs::exists(path_)) return write_file(folder / metrics_file_name, "");
  copy_file_whole(path_, folder / metrics_file_name);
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
  write(line);
}

void MetricsFile::add(int64_t step, const Evaluation& evaluation) {
  Json line = {{"step", step}};
  line.update(evaluation.fields());
  write(line);
}

void MetricsFile::write(const Json& line) {
  stream_ << line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n" << std::flush;
  check();
}

void MetricsFile::check() const {
  if (!stream_) throw unwritable(path_, errno);
}

}  // namespace drover
