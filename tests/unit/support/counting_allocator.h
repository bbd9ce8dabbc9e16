// Counts the bytes of the CPU tensors that each thread allocates.
#pragma once

#include <c10/core/CPUAllocator.h>

#include <cstring>

namespace drover::testing {

class CountingAllocator final : public c10::Allocator {
 public:
  struct Counts {
    int64_t live = 0;
    int64_t peak = 0;
    int fill = 0;  // The byte that new tensors are filled with. 0xFF makes NaNs.
  };

  // The first call installs the allocator.
  static const std::shared_ptr<Counts>& of_this_thread() {
    [[maybe_unused]] static const bool is_installed = [] {
      static CountingAllocator allocator;
      c10::SetCPUAllocator(&allocator, /*priority=*/2);
      return true;
    }();
    thread_local const std::shared_ptr<Counts> counts = std::make_shared<Counts>();
    return counts;
  }

  c10::DataPtr allocate(size_t bytes) override {
    auto* block =
        new Block{of_this_thread(), static_cast<int64_t>(bytes), c10::GetDefaultCPUAllocator()->allocate(bytes)};
    Counts& counts = *block->counts;
    if (bytes > 0) std::memset(block->data.get(), counts.fill, bytes);
    counts.peak = std::max(counts.peak, counts.live += block->bytes);
    const auto release = [](void* context) {
      const std::unique_ptr<Block> freed(static_cast<Block*>(context));
      freed->counts->live -= freed->bytes;
    };
    return {block->data.get(), block, release, c10::DeviceType::CPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  struct Block {
    std::shared_ptr<Counts> counts;
    int64_t bytes;
    c10::DataPtr data;
  };
};

}  // namespace drover::testing
