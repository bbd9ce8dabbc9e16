#include "backend/ops/meta_memory.h"

#include <ATen/ops/empty.h>

#include <utility>

namespace drover::ops {

class MetaMemory::Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    MetaMemory& memory = of_this_thread();
    const int64_t bytes = memory.is_counting_ ? static_cast<int64_t>(size) : 0;
    memory.use_briefly(bytes);
    memory.live_ += bytes;
    const auto release = [](void* context) {
      const std::unique_ptr<int64_t> taken(static_cast<int64_t*>(context));
      of_this_thread().live_ -= *taken;
    };
    return {nullptr, new int64_t(bytes), release, c10::DeviceType::Meta};
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {}
};

MetaMemory& MetaMemory::of_this_thread() {
  static Allocator allocator;
  [[maybe_unused]] static const bool is_installed = [] {
    c10::SetAllocator(c10::DeviceType::Meta, &allocator, /*priority=*/1);
    return true;
  }();
  thread_local MetaMemory memory;
  return memory;
}

int64_t MetaMemory::take_peak_bytes() { return std::exchange(peak_, live_); }

void MetaMemory::use_briefly(int64_t bytes) {
  peak_ = std::max(peak_, live_ + bytes);
  if (bytes > 0) turnover_ = {turnover_.first + static_cast<double>(bytes), turnover_.second + 1};
}

at::Tensor MetaMemory::uncounted(at::IntArrayRef shape, at::ScalarType type) {
  is_counting_ = false;
  at::Tensor tensor = at::empty(shape, at::TensorOptions(at::kMeta).dtype(type));
  is_counting_ = true;
  return tensor;
}

}  // namespace drover::ops
