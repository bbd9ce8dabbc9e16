// Where offloaded tensors wait: a file below a CPU's memory, and host memory below a GPU's.
#pragma once

#include <ATen/core/Tensor.h>

#include <future>
#include <memory>

#include "base/files.h"

namespace drover::backend {

// Room in a lower tier. Transfers happen in the order in which they were started. They take contiguous tensors, which
// the caller keeps until the future is ready; the future throws RunError if the transfer failed. On a GPU, it is the
// current stream that waits for a future.
class OffloadStorage {
 public:
  virtual ~OffloadStorage() = default;

  virtual std::future<void> read(int64_t offset, const at::Tensor& into) = 0;  // Offsets are in bytes.
  virtual std::future<void> write(int64_t offset, const at::Tensor& from) = 0;
};

class OffloadTier {
 public:
  virtual ~OffloadTier() = default;

  // Its content is undefined. The tier must outlive it.
  virtual std::unique_ptr<OffloadStorage> reserve(int64_t bytes) = 0;
};

// One nameless file in `folder`, served by a thread of its own. It claims `expected_bytes` of the disk at once.
std::unique_ptr<OffloadTier> make_file_tier(const fs::path& folder, int64_t expected_bytes);
// For the GPU in use. It pins `expected_bytes` at once, and copies on a stream of its own.
std::unique_ptr<OffloadTier> make_host_tier(int64_t expected_bytes);

}  // namespace drover::backend
