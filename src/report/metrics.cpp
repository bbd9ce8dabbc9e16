#include "report/metrics.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/json.h"
#include "report/memory.h"

namespace drover {

MetricsFile::MetricsFile(const fs::path& folder) : path_(folder / metrics_file_name), stream_(path_) { check(); }

void MetricsFile::add(const StepMetrics& metrics) {
  write({{"step", metrics.step},
         {"epoch", metrics.epoch},
         {"loss", metrics.loss},
         {"grad_norm", metrics.grad_norm},
         {"learning_rate", metrics.learning_rate},
         {"tokens", metrics.tokens},
         {"trained_tokens", metrics.trained_tokens},
         {"step_time", metrics.step_time},
         {"tokens_per_sec", metrics.tokens_per_second()},
         {"tflops_per_device", metrics.flops / metrics.step_time / 1e12},
         {"peak_memory_bytes", peak_memory_bytes()}});
}

void MetricsFile::add(int64_t step, const Evaluation& evaluation) {
  write({{"step", step}, {"eval_loss", evaluation.loss}, {"eval_tokens", evaluation.tokens}});
}

void MetricsFile::write(const Json& line) {
  stream_ << line.dump() + "\n" << std::flush;
  check();
}

void MetricsFile::check() const {
  if (!stream_) throw RunError(fmt::format("{}: cannot write: {}.", path_.string(), std::strerror(errno)));
}

}  // namespace drover
