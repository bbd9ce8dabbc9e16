// NVIDIA's GPUs.
#include <ATen/Context.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <fmt/format.h>

#include "backend/device/cuda_launch.h"
#include "backend/device/device_kind.h"
#include "backend/device/nccl.h"

namespace drover::backend {
namespace {

class Cuda final : public RuntimeWithNccl {
 public:
  Cuda() {
    if (count() == 0) return;
    // Token counts vary from step to step, which leaves wide gaps in segments of fixed sizes.
    if (std::getenv("PYTORCH_ALLOC_CONF") == nullptr && std::getenv("PYTORCH_CUDA_ALLOC_CONF") == nullptr)
      c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
    at::globalContext().lazyInitDevice(at::kCUDA);
  }

  DeviceKind kind() const override { return DeviceKind::cuda; }

  std::string libraries() const override {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    const auto version = [](int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); };
    return fmt::format("CUDA {} ({}), NCCL {}", version(CUDART_VERSION),
                       driver > 0 ? "a driver for " + version(driver) : "no driver", nccl_version());
  }

  GpuProperties properties(int index) const override {
    cudaDeviceProp gpu{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&gpu, index));
    const int capability = 10 * gpu.major + gpu.minor;
    return {.name = fmt::format("{} (sm_{})", gpu.name, capability),
            .identity = {gpu.uuid.bytes, sizeof gpu.uuid.bytes},
            .memory_bytes = static_cast<int64_t>(gpu.totalGlobalMem),
            .bf16 = capability >= 80,
            .tf32 = capability >= 80,
            .fp8 = capability >= 89,
            .grouped_matmuls = gpu.major == 9 || gpu.major == 10,
            .cudnn_attention = gpu.major == 9 || gpu.major == 10};
  }

  bool reaches(int from, int to) const override {
    int can = 0;
    C10_CUDA_CHECK(cudaDeviceCanAccessPeer(&can, from, to));
    return can != 0;
  }

  bool pin(void* memory, size_t bytes) const override {
    if (cudaHostRegister(memory, bytes, cudaHostRegisterDefault) == cudaSuccess) return true;
    cudaGetLastError();  // Or the next launch would report it.
    return false;
  }
  void unpin(void* memory) const noexcept override { cudaHostUnregister(memory); }

  bool has_kernels() const override { return true; }
  void launch(const kernels::gpu::Kernel& kernel) const override {
    C10_CUDA_CHECK(launch_on_cuda(kernel, c10::cuda::getCurrentCUDAStream()));
  }
  void* current_stream() const override { return c10::cuda::getCurrentCUDAStream().stream(); }
};

}  // namespace

const GpuRuntime* gpu_runtime() {
  static const Cuda runtime;
  return &runtime;
}

}  // namespace drover::backend
