#include "backend/memory/buffer.h"

#include <ATen/ops/empty.h>

#include "backend/memory/allocator.h"
#include "base/trace.h"

namespace drover::backend {
namespace {

void finish(std::future<void>& transfer) {
  if (!transfer.valid()) return;
  const TraceSpan span(SpanKind::wait, "offloaded tensors");
  transfer.get();
}

}  // namespace

BufferView& BufferView::operator=(BufferView&& other) noexcept {
  if (transfer_.valid()) transfer_.wait();
  tensor_ = std::move(other.tensor_);
  storage_ = other.storage_;
  offset_ = other.offset_;
  transfer_ = std::move(other.transfer_);
  return *this;
}

BufferView::~BufferView() {
  if (transfer_.valid()) transfer_.wait();
}

const at::Tensor& BufferView::tensor() const {
  TORCH_CHECK(is_open(), "an offloaded tensor was used without being fetched");
  finish(transfer_);
  return tensor_;
}

void BufferView::put() {
  if (storage_ != nullptr) transfer_ = storage_->write(offset_, tensor());
}

void BufferView::close() {
  finish(transfer_);
  tensor_.reset();
}

Buffer::Buffer(int64_t size, const at::TensorOptions& options, OffloadTier* tier) : size_(size), options_(options) {
  if (tier == nullptr) {
    resident_ = at::empty({size}, options);
  } else {
    storage_ = tier->reserve(size * static_cast<int64_t>(options.dtype().itemsize()));
  }
}

Buffer Buffer::zeros(int64_t size, const at::TensorOptions& options, OffloadTier* tier) {
  Buffer buffer(size, options, tier);
  const bool is_in_arena = tier == nullptr && buffer.resident_.is_cpu();
  if (!is_in_arena || !tensor_arena().is_untouched(buffer.resident_.data_ptr())) buffer.zero();
  return buffer;
}

BufferView Buffer::adopt(at::Tensor tensor) const {
  BufferView view;
  view.tensor_ = std::move(tensor);
  view.storage_ = storage_.get();
  return view;
}

BufferView Buffer::open(int64_t first, int64_t count, Fill fill) const {
  if (!is_offloaded()) return adopt(resident_.narrow(0, first, count));
  BufferView view = adopt(at::empty({count}, options_));
  view.offset_ = first * view.tensor_.element_size();
  if (fill == Fill::content) view.transfer_ = storage_->read(view.offset_, view.tensor_);
  if (fill == Fill::zeros) view.tensor_.zero_();
  return view;
}

void Buffer::zero() const {
  constexpr int64_t step = int64_t{1} << 20;
  for (int64_t first = 0; first < size_; first += step) {
    BufferView view = open(first, std::min(step, size_ - first), Fill::anything);
    view.tensor().zero_();
    view.put();
    view.close();
  }
}

}  // namespace drover::backend
