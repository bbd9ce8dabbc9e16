// A heap that keeps its pages. A step frees and allocates gigabytes, and fresh pages would cost a fault each; here
// every step after the first reuses the same pages, even as token counts vary.
#pragma once

#include <limits>
#include <mutex>
#include <vector>

#include "backend/memory/extents.h"

namespace drover::backend {

class Arena {
 public:
  static constexpr size_t alignment = 64;
  static constexpr size_t page_bytes = size_t{2} << 20;  // A huge page: what is kept or given back at once.

  // Reserves addresses only: pages are touched as the heap grows.
  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  void* allocate(size_t bytes);  // Throws RunError when the system has no more.
  void release(void* pointer);

  // Past this, the pages of gaps go back to the system. So however blocks come to lie, a plan need only count them.
  void keep_at_most(size_t bytes) { most_pages_ = bytes / page_bytes; }

  // Whether `block` is the last that was allocated, and its memory was never used before, so that it is all zero.
  bool is_untouched(const void* block);

  size_t kept_bytes() const { return kept_pages_ * page_bytes; }
  // The most that its blocks have taken at once, since the last call.
  size_t take_peak_bytes();

 private:
  bool make_writable(size_t end);
  void return_spare_pages();
  void return_pages_within(size_t begin, size_t end);

  std::mutex mutex_;
  char* mapping_ = nullptr;
  char* base_ = nullptr;  // At the start of a page.
  size_t reserved_ = 0;
  Extents blocks_;
  std::vector<bool> is_kept_;  // For each writable page.
  size_t kept_pages_ = 0;
  size_t most_pages_ = std::numeric_limits<size_t>::max();
  size_t ever_used_ = 0;  // The end of what has been handed out at any time.
  const void* untouched_ = nullptr;
  size_t live_bytes_ = 0;
  size_t peak_bytes_ = 0;
};

}  // namespace drover::backend
