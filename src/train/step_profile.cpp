#include "train/step_profile.h"

#include <fmt/format.h>

#include "backend/device/gpu.h"
#include "backend/memory/allocator.h"
#include "base/log.h"
#include "train/report/profile.h"

namespace drover::train {

void profile_step(const LoadedModel& model, const std::function<void()>& step) {
  const backend::GpuRuntime* gpu = model.device().is_cpu() ? nullptr : backend::gpu_runtime();
  const auto settle = [gpu] {
    if (gpu != nullptr) gpu->wait_for_current_stream();
  };
  const auto take_peak = [gpu] {
    if (gpu == nullptr) return static_cast<int64_t>(backend::tensor_arena().take_peak_bytes());
    const int64_t peak = gpu->memory().peak_tensors;
    gpu->reset_peaks();
    return peak;
  };
  model.job().world().barrier();  // So that the ranks' traces line up.
  Trace trace(settle, take_peak);
  step();
  settle();
  const std::string table = profile_table(trace, trace.seconds());

  const config::Config& config = model.run_config();
  const int64_t rank = model.job().world().rank();
  fs::path file =
      fs::path(config.output_dir) / "profile" / fmt::format("step-{}-rank-{}.txt", config.profile_step.value(), rank);
  try {
    write_file(file, table);
    write_file(file.replace_extension(".json"), chrome_trace(trace, rank));
    log_info(fmt::format("{}The trace is in {}", table, file.string()));
  } catch (const RunError& error) {
    log_warning(error.what());
  }
}

}  // namespace drover::train
