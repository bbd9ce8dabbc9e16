// All that Drover needs from a GPU's maker. The rest goes through LibTorch, to which ROCm's GPUs are `cuda` too.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "backend/device/device_kind.h"

namespace drover::kernels::gpu {
struct Kernel;
}

namespace drover::backend {

struct GpuProperties {
  std::string name;
  std::string identity;  // The same for every process that sees this GPU.
  int64_t memory_bytes = 0;
  bool bf16 = false;
  bool tf32 = false;
  bool fp8 = false;
  bool grouped_matmuls = false;
  bool cudnn_attention = false;  // It may be faster than FlashAttention 2 here.
};

// In bytes.
struct GpuMemory {
  int64_t total = 0;
  int64_t free = 0;
  int64_t reserved = 0;  // By LibTorch's allocator.
  int64_t peak_reserved = 0;
  int64_t peak_tensors = 0;
};

// One of NCCL's calls, in place on a contiguous tensor. Sums are of fp32 or bf16.
struct Collective {
  // For the last two, `tensor` has an equal part for each member.
  enum class Kind { send, receive, broadcast, reduce, all_reduce, all_gather, reduce_scatter };

  Kind kind;
  at::Tensor tensor;
  int64_t peer = 0;  // Or the root.
};

class Communicator {
 public:
  virtual ~Communicator() = default;

  // Queues them as one group on the current stream.
  virtual void start(const std::vector<Collective>& calls) = 0;
  // Empty while all is well. Any thread may ask.
  virtual std::string failure() const = 0;
  // Ends its kernels and frees it, without waiting for other ranks. Any thread may call it, and no call may follow.
  virtual void abort() noexcept = 0;
};

// Calls without an index are about the GPU in use.
class GpuRuntime {
 public:
  virtual ~GpuRuntime() = default;

  int count() const;
  at::Device current() const;
  void use(int index) const;
  // Tries the allocator's expandable segments, which some virtual machines lack, and turns them off if they fail.
  void settle_allocator() const;

  virtual DeviceKind kind() const = 0;
  virtual std::string libraries() const = 0;  // With their versions.
  virtual GpuProperties properties(int index) const = 0;
  virtual bool reaches(int from, int to) const = 0;  // Without going through the host.
  virtual GpuMemory memory() const;
  virtual void reset_peaks() const;
  void wait_for_current_stream() const;

  // Host memory that copies can use in the background. Returns false if the system refuses that much.
  virtual bool pin(void* memory, size_t bytes) const = 0;
  virtual void unpin(void* memory) const noexcept = 0;

  virtual bool has_kernels() const { return false; }
  virtual void launch(const kernels::gpu::Kernel& kernel) const;  // On the current stream.
  virtual void* address_of(const at::Tensor& tensor) const { return tensor.data_ptr(); }

  // One member makes the id, and all then join with it.
  virtual std::string new_communicator_id() const = 0;
  virtual std::unique_ptr<Communicator> join(const std::string& id, int rank, int size) const = 0;
};

// ATen's errors go on with advice for Python's users.
std::string first_line(const c10::Error& error);

// The one that is linked in. Null in a build for CPUs.
const GpuRuntime* gpu_runtime();

}  // namespace drover::backend
