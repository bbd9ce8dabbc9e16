// A GPU stream for transfers, which run beside the arithmetic on the current one. None of its calls holds up the host.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <functional>

namespace drover::backend {

class SideStream {
 public:
  SideStream();  // On the GPU in use.

  // What `work` queues starts after all that the current stream has so far, and after `earlier` if that is given.
  // Returns its end. Its tensors must be kept until that has been awaited, or the allocator could hand them out again.
  c10::Event run(const std::function<void()>& work, const c10::Event* earlier = nullptr) const;
  // What the current stream gets from now on starts after `end`.
  void await(const c10::Event& end) const;

 private:
  c10::Stream stream_;
};

}  // namespace drover::backend
