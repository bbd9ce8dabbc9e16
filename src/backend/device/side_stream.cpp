#include "backend/device/side_stream.h"

#include <c10/core/StreamGuard.h>

#include "backend/device/gpu.h"

namespace drover::backend {
namespace {

c10::Stream current_stream(at::Device device) { return c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device); }

}  // namespace

SideStream::SideStream()
    : stream_(c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(gpu_runtime()->current(),
                                                                             /*isHighPriority=*/true)) {}

c10::Event SideStream::run(const std::function<void()>& work, const c10::Event* earlier) const {
  c10::Event start(at::kCUDA), end(at::kCUDA);
  start.record(current_stream(stream_.device()));
  start.block(stream_);
  if (earlier != nullptr) earlier->block(stream_);
  const c10::StreamGuard guard(stream_);
  work();
  end.record(stream_);
  return end;
}

void SideStream::await(const c10::Event& end) const { end.block(current_stream(stream_.device())); }

}  // namespace drover::backend
