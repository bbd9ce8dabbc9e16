#include "ops/backend.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include "base/log.h"
#include "kernels/cpu/kernels.h"
#include "ops/cpu_operations.h"
#include "store/allocator.h"

namespace drover::ops {

void apply_thread_count(const Config& config) {
  // LibTorch, oneDNN and our own code share one OpenMP pool.
  at::set_num_threads(static_cast<int>(config.threads.value_or(at::get_num_threads())));
}

void share_cores(int64_t ranks) {
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return;
  at::set_num_threads(static_cast<int>(std::max<int64_t>(1, at::get_num_threads() / ranks)));
}

Machine local_machine(const Config& config) {
  return {.fast_bf16 = kernels::cpu::has_fast_bf16(), .threads = config.threads.value_or(at::get_num_threads())};
}

Backend start_backend(const Config& config) {
  use_arena_for_tensors();
  apply_thread_count(config);
  // Only one of the two oneDNNs in the process may run; kernels/cpu/CMakeLists.txt says why.
  at::globalContext().setUserEnabledMkldnn(false);
  const Machine machine = local_machine(config);
  const bool bf16 = machine.computes_in_bf16(config);
  if (bf16 && !machine.fast_bf16) {
    log_note("this CPU has no bf16 instructions, so `bf16` saves memory here but no time");
  }

  Backend backend;
  backend.compute_type = bf16 ? at::kBFloat16 : at::kFloat;
  backend.operations = config.fused_kernels ? make_cpu_operations() : std::make_unique<Operations>();
  backend.summary = fmt::format("CPU, {} threads, {}, {} kernels", at::get_num_threads(), bf16 ? "bf16" : "fp32",
                                config.fused_kernels ? kernels::cpu::simd_targets().front() : "plain ATen");
  return backend;
}

}  // namespace drover::ops
