#include "store/buffer.h"

#include <ATen/ops/empty.h>

#include "base/trace.h"
#include "store/allocator.h"

namespace drover {
namespace {

void finish(std::future<void>& transfer) {
  if (!transfer.valid()) return;
  const TraceSpan span(SpanKind::wait, "offloaded tensors");
  transfer.get();
}

}  // namespace

Window& Window::operator=(Window&& other) noexcept {
  if (transfer_.valid()) transfer_.wait();
  tensor_ = std::move(other.tensor_);
  shelf_ = other.shelf_;
  offset_ = other.offset_;
  transfer_ = std::move(other.transfer_);
  return *this;
}

Window::~Window() {
  if (transfer_.valid()) transfer_.wait();
}

const at::Tensor& Window::tensor() const {
  TORCH_CHECK(is_open(), "an offloaded tensor was used without being fetched");
  finish(transfer_);
  return tensor_;
}

void Window::put() {
  if (shelf_ != nullptr) transfer_ = shelf_->write(offset_, tensor());
}

void Window::close() {
  finish(transfer_);
  tensor_.reset();
}

Buffer::Buffer(int64_t size, const at::TensorOptions& options, LowerTier* tier) : size_(size), options_(options) {
  if (tier == nullptr) {
    resident_ = at::empty({size}, options);
  } else {
    shelf_ = tier->reserve(size * static_cast<int64_t>(options.dtype().itemsize()));
  }
}

Buffer Buffer::zeros(int64_t size, const at::TensorOptions& options, LowerTier* tier) {
  Buffer buffer(size, options, tier);
  const bool is_in_arena = tier == nullptr && buffer.resident_.is_cpu();
  if (!is_in_arena || !tensor_arena().is_untouched(buffer.resident_.data_ptr())) buffer.zero();
  return buffer;
}

Window Buffer::adopt(at::Tensor tensor) const {
  Window window;
  window.tensor_ = std::move(tensor);
  window.shelf_ = shelf_.get();
  return window;
}

Window Buffer::open(int64_t first, int64_t count, Fill fill) const {
  if (!is_offloaded()) return adopt(resident_.narrow(0, first, count));
  Window window = adopt(at::empty({count}, options_));
  window.offset_ = first * window.tensor_.element_size();
  if (fill == Fill::content) window.transfer_ = shelf_->read(window.offset_, window.tensor_);
  if (fill == Fill::zeros) window.tensor_.zero_();
  return window;
}

void Buffer::zero() const {
  constexpr int64_t step = int64_t{1} << 20;
  for (int64_t first = 0; first < size_; first += step) {
    Window window = open(first, std::min(step, size_ - first), Fill::anything);
    window.tensor().zero_();
    window.put();
    window.close();
  }
}

}  // namespace drover
