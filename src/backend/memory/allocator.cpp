#include "backend/memory/allocator.h"

#include <c10/core/CPUAllocator.h>

namespace drover::backend {
namespace {

void release(void* pointer) {
  if (pointer != nullptr) tensor_arena().release(pointer);
}

class ArenaAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes == 0 ? nullptr : tensor_arena().allocate(bytes);
    return {data, data, release, c10::DeviceType::CPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

// LibTorch frees through a plain function, possibly while statics are being destroyed, so the arena is never deleted.
Arena& tensor_arena() {
  static auto* const arena = new Arena;
  return *arena;
}

void use_arena_for_tensors() {
  static auto* const allocator = new ArenaAllocator;
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

}  // namespace drover::backend
