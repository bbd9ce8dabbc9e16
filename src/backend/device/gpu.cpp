#include "backend/device/gpu.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>

#include "base/log.h"

namespace drover::backend {

using c10::impl::VirtualGuardImpl;

namespace {

int64_t peak_reserved_before_reset = 0;

}  // namespace

int GpuRuntime::count() const { return VirtualGuardImpl(at::kCUDA).deviceCount(); }

at::Device GpuRuntime::current() const { return VirtualGuardImpl(at::kCUDA).getDevice(); }

void GpuRuntime::use(int index) const {
  VirtualGuardImpl(at::kCUDA).setDevice({at::kCUDA, static_cast<c10::DeviceIndex>(index)});
}

void GpuRuntime::settle_allocator() const {
  if (!c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments()) return;
  try {
    at::empty({1}, at::TensorOptions(current()));
  } catch (const c10::Error& error) {
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:False");
    at::empty({1}, at::TensorOptions(current()));  // Throws if they were not the cause.
    log_note(fmt::format("this GPU has no expandable segments ({}), so its memory may fragment more than planned",
                         first_line(error)));
  }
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

std::string first_line(const c10::Error& error) { return error.msg().substr(0, error.msg().find('\n')); }

void GpuRuntime::launch(const kernels::gpu::Kernel& /*kernel*/) const {
  TORCH_CHECK(false, "GpuRuntime::launch: this build has no kernels");
}

}  // namespace drover::backend
