// drover doctor
#include <drover/drover.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/headeronly/version.h>

#include <iostream>

#include "api/process.h"
#include "backend/device/gpu.h"
#include "backend/kernels/cpu/kernels.h"
#include "base/json.h"
#include "base/log.h"
#include "base/words.h"
#include "cli/verbs.h"
#include "train/doctor/checks.h"
#include "train/setup/job_setup.h"

namespace drover::cli {
namespace {

Json to_json(const train::Check& check, const std::string& precision) {
  Json json = {{"name", check.name},
               {"precision", precision},
               {"passed", check.passed()},
               {"error", check.error},
               {"tolerance", check.tolerance}};
  if (!check.failure.empty()) json["failure"] = check.failure;
  return json;
}

// `gpu` is that of the GPU in use, or null for the CPU.
Json examine(config::Config config, const backend::GpuProperties* gpu) {
  Json checks = Json::array();
  for (const std::string precision : {"fp32", "bf16", "fp16", "fp8"}) {
    // A CPU has only the reference kernels of the last two.
    const bool has_it =
        precision == "fp32" ||
        (gpu == nullptr ? precision == "bf16" : precision == "fp16" || (precision == "bf16" ? gpu->bf16 : gpu->fp8));
    if (!has_it) continue;
    config.fp16 = precision == "fp16";
    config.fp8 = precision == "fp8";
    config.bf16 = precision == "bf16" || config.fp8 ? config::Toggle::on : config::Toggle::off;
    for (const train::Check& check : train::check_operations(backend::start_backend(config, backend::SelfChecks::off)))
      checks.push_back(to_json(check, precision));
    for (const train::Check& check : train::check_training(config)) checks.push_back(to_json(check, precision));
  }
  if (gpu == nullptr)
    return {{"name", fmt::format("CPU with {}", kernels::cpu::simd_targets().front())}, {"checks", checks}};

  const backend::GpuRuntime& runtime = *backend::gpu_runtime();
  const int index = runtime.current().index();
  std::vector<int> peers;
  for (int other = 0; other < runtime.count(); ++other) {
    if (other != index && runtime.reaches(index, other)) peers.push_back(other);
  }
  return {{"name", fmt::format("GPU {}: {}", index, gpu->name)},
          {"memory_bytes", gpu->memory_bytes},
          {"peers", peers},
          {"checks", checks}};
}

// Alone, every device that the settings allow. As a rank, its own.
Json examine_devices(const config::Config& config, const comm::Job& job) {
  const bool is_alone = job.world().size() == 1;
  if (!is_alone) train::share_out_gpus(job, config);
  Json devices = Json::array();
  if (backend::local_machine(config).device == backend::DeviceKind::cpu) {
    devices.push_back(examine(config, nullptr));
  } else {
    const backend::GpuRuntime& runtime = *backend::gpu_runtime();
    for (int turn = 0; turn < (is_alone ? runtime.count() : 1); ++turn) {
      if (is_alone) runtime.use(turn);
      const backend::GpuProperties gpu = runtime.properties(runtime.current().index());
      devices.push_back(examine(config, &gpu));
      if (is_alone) devices.back()["checks"].push_back(to_json(train::check_lone_communicator(), "fp32"));
    }
  }
  if (is_alone) return devices;

  Json& own = devices.front();
  own["rank"] = job.world().rank();
  for (const train::Check& check : train::check_collectives(job, backend::start_backend(config).device))
    own["checks"].push_back(to_json(check, "fp32"));
  Json all = Json::array();
  for (const std::string& text : job.world().gather(json_line(own))) all.push_back(Json::parse(text));
  return all;
}

std::string describe(const Json& device) {
  std::string text = device.contains("rank") ? fmt::format("Rank {}, ", device["rank"].get<int>()) : "";
  text += device["name"].get<std::string>();
  if (device.contains("peers")) {
    const auto peers = device["peers"].get<std::vector<int>>();
    text += fmt::format(
        ", {}; {}", format_bytes(device["memory_bytes"]),
        peers.empty() ? "reaches no other directly" : fmt::format("reaches {} directly", fmt::join(peers, ", ")));
  }
  for (const Json& check : device["checks"]) {
    const double error = check["error"].is_null() ? INFINITY : check["error"].get<double>();
    text += fmt::format("\n  {:<7}{:<6}{:<22}{}", check["passed"] ? "ok" : "FAILED",
                        check["precision"].get<std::string>(), check["name"].get<std::string>(),
                        check.value("failure", fmt::format("off by {:.1e}, tolerance {:.0e}", error,
                                                           check["tolerance"].get<double>())));
  }
  return text + "\n";
}

}  // namespace

void run_doctor(const Arguments& arguments) {
  const config::Config config =
      api::Settings::from_flags({"--base-model=none", "--device=" + arguments.device.value_or("auto")}).internals();
  const comm::Job& job = api::process_job();
  const backend::GpuRuntime* runtime = backend::gpu_runtime();
  Json report = {
      {"version", api::version()},
      {"libraries", fmt::format("LibTorch {}.{}{}{}", TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR,
                                DROVER_OPTIONAL_LIBRARIES, runtime != nullptr ? ", " + runtime->libraries() : "")},
      {"built_for", runtime != nullptr ? name_of(runtime->kind()) : "cpu"},
      {"gpus", runtime != nullptr ? runtime->count() : 0}};
  if (!arguments.json && job.world().leads()) {
    std::cout << fmt::format("Drover {}, built for {}; GPUs: {}\n{}\n", api::version(),
                             report["built_for"].get<std::string>(), report["gpus"].get<int>(),
                             report["libraries"].get<std::string>())
              << std::flush;
  }
  report["devices"] = examine_devices(config, job);
  int64_t failures = 0;
  for (const Json& device : report["devices"]) {
    for (const Json& check : device["checks"]) failures += check["passed"] ? 0 : 1;
    if (!arguments.json && job.world().leads()) std::cout << "\n" << describe(device);
  }
  report["passed"] = failures == 0;
  if (arguments.json && job.world().leads()) std::cout << json_line(report) << "\n";
  std::cout << std::flush;
  if (failures > 0)
    throw RunError(
        fmt::format("Checks that failed: {}. `fused_kernels: false` trains without the fused kernels.", failures));
}

}  // namespace drover::cli
