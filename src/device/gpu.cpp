#include "device/gpu.h"

#include <ATen/DeviceAccelerator.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace drover {

using c10::impl::VirtualGuardImpl;

namespace {

int64_t peak_reserved_before_reset = 0;

}  // namespace

int GpuRuntime::count() const { return VirtualGuardImpl(at::kCUDA).deviceCount(); }

at::Device GpuRuntime::current() const { return VirtualGuardImpl(at::kCUDA).getDevice(); }

void GpuRuntime::use(int index) const {
  VirtualGuardImpl(at::kCUDA).setDevice({at::kCUDA, static_cast<c10::DeviceIndex>(index)});
}

GpuMemory GpuRuntime::memory() const {
  const c10::DeviceIndex index = current().index();
  const auto [free, total] = at::accelerator::getMemoryInfo(index);
  const at::CachingDeviceAllocator::DeviceStats stats = at::accelerator::getDeviceStats(index);
  return {static_cast<int64_t>(total), static_cast<int64_t>(free), stats.reserved_bytes[0].current,
          std::max(peak_reserved_before_reset, stats.reserved_bytes[0].peak), stats.allocated_bytes[0].peak};
}

void GpuRuntime::reset_peaks() const {
  peak_reserved_before_reset = memory().peak_reserved;
  at::accelerator::resetPeakStats(current().index());
}

void GpuRuntime::wait_for_current_stream() const { VirtualGuardImpl(at::kCUDA).getStream(current()).synchronize(); }

void GpuRuntime::launch(const kernels::gpu::Kernel& /*kernel*/) const {
  TORCH_CHECK(false, "GpuRuntime::launch: this build has no kernels");
}

}  // namespace drover
