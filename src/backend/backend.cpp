#include "backend/backend.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <torch/headeronly/version.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/memory/allocator.h"
#include "backend/ops/cpu_operations.h"
#include "backend/ops/gpu_operations.h"
#include "backend/ops/traced_operations.h"
#include "base/cores.h"
#include "base/files.h"
#include "base/log.h"
#include "base/own_files.h"

namespace drover::backend {
namespace {

const GpuRuntime* runtime_for(const config::DeviceConfig& config) {
  if (config.device == config::DeviceChoice::cpu) return nullptr;
  const GpuRuntime* runtime = gpu_runtime();
  if (runtime == nullptr || runtime->count() == 0) return nullptr;
  const config::DeviceChoice own =
      runtime->kind() == DeviceKind::cuda ? config::DeviceChoice::cuda : config::DeviceChoice::rocm;
  return config.device == config::DeviceChoice::automatic || config.device == own ? runtime : nullptr;
}

// The wheel's launcher starts the build for CPUs beside a PyTorch without CUDA.
std::string way_to_get(DeviceKind wanted) {
  if (is_from_wheel() && wanted == DeviceKind::cuda)
    return fmt::format("Install PyTorch for CUDA with `pip install --force-reinstall torch=={}`", TORCH_VERSION);
  return fmt::format("Build it with `make {0}` and run build/{0}/bin/drover", name_of(wanted));
}

InputError missing_device(const config::Config& config) {
  const DeviceKind wanted = config.device == config::DeviceChoice::cuda ? DeviceKind::cuda : DeviceKind::rocm;
  const std::string problem = fmt::format("`device` is `{}`, and ", name_of(wanted));
  if (gpu_runtime() != nullptr && gpu_runtime()->kind() == wanted) {
    return {config.place_of("device"), problem + "no such GPU is visible",
            "Check the driver and CUDA_VISIBLE_DEVICES with `drover doctor`, or use `device: cpu`"};
  }
  return {config.place_of("device"), problem + "this build of Drover is not for such GPUs",
          way_to_get(wanted) + ", or use `device: cpu`"};
}

void require_formats(const config::Config& config, const GpuProperties& gpu) {
  const auto require = [&](const char* key, bool is_asked, bool is_there, const char* remedy) {
    if (is_asked && !is_there)
      throw InputError(config.place_of(key), fmt::format("the GPU, {}, does not support `{}`", gpu.name, key), remedy);
  };
  require("bf16", config.bf16 == config::Toggle::on, gpu.bf16, "Use `fp16: true` in its place");
  require("tf32", config.tf32 == config::Toggle::on, gpu.tf32, "Remove it");
  require("fp8", config.fp8, gpu.fp8, "Remove it");
}

Backend start_cpu(const config::DeviceConfig& config, const Machine& machine) {
  if (machine.precision(config) == Precision::bf16 && !machine.fast_bf16)
    log_note("this CPU has no bf16 instructions that this build can use, so `bf16` saves memory here but no time");
  if (config.fp16 || config.fp8)
    log_note(fmt::format("a CPU emulates `{}`, which is slow", config.fp8 ? "fp8" : "fp16"));
  if (config.device == config::DeviceChoice::automatic) {
    if (config.tf32 == config::Toggle::on) log_note("`tf32` has no effect on a CPU");
    if (std::error_code ignored; gpu_runtime() == nullptr && fs::exists("/dev/nvidia0", ignored))
      log_note("this machine has a GPU, and this build is for CPUs. " + way_to_get(DeviceKind::cuda));
  }
  const bool fuses = machine.fuses(config);
  return {.operations = fuses ? ops::make_cpu_operations() : std::make_unique<ops::Operations>(),
          .summary =
              fmt::format("CPU, {} threads, {}, {} kernels", at::get_num_threads(), name_of(machine.precision(config)),
                          fuses ? kernels::cpu::simd_targets().front() : "plain ATen")};
}

Backend start_gpu(const config::DeviceConfig& config, const Machine& machine, const GpuRuntime& runtime,
                  std::optional<at::ScalarType> checked_type) {
  runtime.settle_allocator();
  const GpuProperties gpu = runtime.properties(runtime.current().index());
  const bool tf32 = config.tf32 != config::Toggle::off && gpu.tf32;
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(tf32);
  context.setAllowBF16ReductionCuBLAS(false);
  context.setAllowFP16ReductionCuBLAS(false);
  return {
      .device = runtime.current(),
      .operations =
          config.fused_kernels ? ops::make_gpu_operations(runtime, checked_type) : std::make_unique<ops::Operations>(),
      .summary = fmt::format("{}, {}{}, {} kernels", gpu.name, name_of(machine.precision(config)), tf32 ? ", tf32" : "",
                             !config.fused_kernels   ? "plain ATen"
                             : runtime.has_kernels() ? "fused"
                                                     : "ATen's"),
      .updates_whole_buffers = config.fused_kernels && runtime.has_kernels()};
}

// torchrun sets this for its workers, whatever cores there are.
bool has_torchruns_thread_count() {
  const auto is_one = [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && value == std::string_view("1");
  };
  return is_one("OMP_NUM_THREADS") && std::getenv("TORCHELASTIC_RUN_ID") != nullptr && !is_one("LOCAL_WORLD_SIZE");
}

bool user_has_set_threads() { return std::getenv("OMP_NUM_THREADS") != nullptr && !has_torchruns_thread_count(); }

// Threads beyond a quota are all stopped once it is spent, and OpenMP's spend it while they wait.
int64_t within_quota(int64_t threads) { return std::min(threads, cpu_quota().value_or(threads)); }

int64_t thread_count(const config::DeviceConfig& config) {
  if (config.threads) return *config.threads;
  return user_has_set_threads() ? at::get_num_threads() : within_quota(at::get_num_threads());
}

}  // namespace

void apply_thread_count(const config::DeviceConfig& config) {
  // LibTorch, oneDNN and our own code share one OpenMP pool.
  at::set_num_threads(static_cast<int>(thread_count(config)));
}

void share_cores(int64_t ranks) {
  if (user_has_set_threads()) return;
  // LibTorch's count is taken only once, since this replaces it.
  static const int64_t cores = has_torchruns_thread_count() ? physical_cores() : at::get_num_threads();
  at::set_num_threads(static_cast<int>(std::max<int64_t>(1, within_quota(cores) / ranks)));
}

bool has_device(const config::DeviceConfig& config) {
  return config.device == config::DeviceChoice::automatic || config.device == config::DeviceChoice::cpu ||
         runtime_for(config) != nullptr;
}

Machine local_cpu(const config::DeviceConfig& config) {
  return {.fast_bf16 = kernels::cpu::has_fast_bf16(),
          .generates_bf16_code = kernels::cpu::uses_onednn(),
          .loads_gpu_libraries = gpu_runtime() != nullptr,
          .threads = thread_count(config)};
}

Machine local_machine(const config::Config& config) {
  if (!has_device(config)) throw missing_device(config);
  Machine machine = local_cpu(config);
  if (const GpuRuntime* runtime = runtime_for(config)) {
    const GpuProperties gpu = runtime->properties(runtime->current().index());
    require_formats(config, gpu);
    machine.device = runtime->kind();
    machine.fast_bf16 = gpu.bf16;
    const auto* const known = std::ranges::find_if(
        gpu_models, [&](const GpuModel& it) { return gpu.name.find(it.in_device_name) != std::string::npos; });
    if (known != gpu_models.end()) machine.gpu = known;
  }
  return machine;
}

Backend start_backend(const config::Config& config, SelfChecks self_checks) {
  use_arena_for_tensors();
  apply_thread_count(config);
  // Only one of the two oneDNNs in the process may run; backend/kernels/cpu/CMakeLists.txt says why.
  at::globalContext().setUserEnabledMkldnn(false);
  const Machine machine = local_machine(config);
  const at::ScalarType type = compute_type_of(machine.precision(config));
  const bool on_cpu = machine.device == DeviceKind::cpu;
  Backend backend = on_cpu ? start_cpu(config, machine)
                           : start_gpu(config, machine, *gpu_runtime(),
                                       self_checks == SelfChecks::on ? std::optional(type) : std::nullopt);
  backend.compute_type = type;
  if (config.profile_step)
    backend.operations =
        ops::traced(std::move(backend.operations), on_cpu && machine.fuses(config) ? "drover_cpu" : "reference");
  backend.operations->traits = traits_of(machine.device);
  backend.operations->multiplies_in_fp8 = config.fp8;
  if (config.fp8) backend.summary += ", fp8 matmuls";
  return backend;
}

}  // namespace drover::backend
