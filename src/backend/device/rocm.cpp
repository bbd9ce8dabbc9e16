// AMD's GPUs, which have ATen's kernels and none of ours.
#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <fmt/format.h>
#include <hip/hip_runtime_api.h>

#include "backend/device/device_kind.h"
#include "backend/device/nccl.h"
#include "base/error.h"

namespace drover::backend {
namespace {

void check(hipError_t result) {
  if (result != hipSuccess) throw RunError(fmt::format("HIP failed: {}.", hipGetErrorString(result)));
}

class Rocm final : public RuntimeWithNccl {
 public:
  Rocm() {
    if (count() > 0) at::globalContext().lazyInitDevice(at::kCUDA);
  }

  DeviceKind kind() const override { return DeviceKind::rocm; }
  std::string libraries() const override {
    return fmt::format("HIP {}.{}, RCCL {}", HIP_VERSION_MAJOR, HIP_VERSION_MINOR, nccl_version());
  }

  GpuProperties properties(int index) const override {
    hipDeviceProp_t gpu{};
    check(hipGetDeviceProperties(&gpu, index));
    const std::string_view chip = gpu.gcnArchName;
    const bool is_recent = chip.starts_with("gfx95") || chip.starts_with("gfx12");
    return {.name = fmt::format("{} ({})", gpu.name, chip),
            .identity = fmt::format("{}:{}:{}", gpu.pciDomainID, gpu.pciBusID, gpu.pciDeviceID),
            .memory_bytes = static_cast<int64_t>(gpu.totalGlobalMem),
            .bf16 = is_recent || chip.starts_with("gfx90a") || chip.starts_with("gfx94") || chip.starts_with("gfx11"),
            .tf32 = chip.starts_with("gfx94") || chip.starts_with("gfx95"),
            .fp8 = is_recent};  // Earlier ones have formats of their own.
  }

  bool reaches(int from, int to) const override {
    int can = 0;
    check(hipDeviceCanAccessPeer(&can, from, to));
    return can != 0;
  }

  bool pin(void* memory, size_t bytes) const override {
    if (hipHostRegister(memory, bytes, hipHostRegisterDefault) == hipSuccess) return true;
    static_cast<void>(hipGetLastError());  // Or the next launch would report it.
    return false;
  }
  void unpin(void* memory) const noexcept override { static_cast<void>(hipHostUnregister(memory)); }
  void* current_stream() const override { return at::accelerator::getCurrentStream(current().index()).native_handle(); }
};

}  // namespace

const GpuRuntime* gpu_runtime() {
  static const Rocm runtime;
  return &runtime;
}

}  // namespace drover::backend
