// A flat array that lives on the device or in a lower tier, and is used in the same way in both.
#pragma once

#include "backend/memory/offload_tier.h"

namespace drover::backend {

// Part of a buffer, on the device. Memory is taken and freed only by the caller's thread, at points that a plan can
// count.
class BufferView {
 public:
  BufferView() = default;
  BufferView(BufferView&&) = default;
  BufferView& operator=(BufferView&& other) noexcept;
  ~BufferView();

  bool is_open() const { return tensor_.defined(); }
  // Waits until it has arrived.
  const at::Tensor& tensor() const;
  // Starts to write it back. It must not change afterwards.
  void put();
  // Waits for that, and frees it.
  void close();

 private:
  friend class Buffer;

  at::Tensor tensor_;
  OffloadStorage* storage_ = nullptr;  // Null where the tensor is a view of the buffer itself.
  int64_t offset_ = 0;
  mutable std::future<void> transfer_;
};

class Buffer {
 public:
  // What a view holds when it opens. A buffer on the device always shows its content.
  enum class Fill { content, zeros, anything };

  Buffer() = default;
  // On the device if `tier` is null. Its content is undefined.
  Buffer(int64_t size, const at::TensorOptions& options, OffloadTier* tier);

  static Buffer zeros(int64_t size, const at::TensorOptions& options, OffloadTier* tier);

  int64_t size() const { return size_; }
  bool is_offloaded() const { return storage_ != nullptr; }

  // The buffer must outlive its views.
  BufferView open(int64_t first, int64_t count, Fill fill = Fill::content) const;
  // A view that is `tensor` itself, for moving it into an offloaded buffer of its size without a copy.
  BufferView adopt(at::Tensor tensor) const;
  void zero() const;

 private:
  int64_t size_ = 0;
  at::TensorOptions options_;
  at::Tensor resident_;
  std::unique_ptr<OffloadStorage> storage_;
};

}  // namespace drover::backend
