// A heap that never gives memory back to the system. A step frees and allocates gigabytes, and fresh pages would cost a
// fault each; here every step after the first reuses the same pages, even as token counts vary.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

namespace drover {

class Arena {
 public:
  static constexpr size_t alignment = 64;

  // Reserves addresses only: pages are touched as the heap grows.
  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  void* allocate(size_t bytes);  // Throws RunError when the system has no more.
  void release(void* pointer);

  // The most that the heap has spanned, gaps included.
  size_t extent() const { return extent_; }

 private:
  size_t take_from_top(size_t bytes);
  void add_gap(size_t offset, size_t bytes);
  void remove_gap(size_t offset, size_t bytes);

  std::mutex mutex_;
  char* base_ = nullptr;
  size_t reserved_ = 0;
  size_t writable_ = 0;
  size_t top_ = 0;
  size_t extent_ = 0;
  std::unordered_map<size_t, size_t> live_;           // Offset to size.
  std::map<size_t, size_t> gaps_;                     // Offset to size; no two touch, and none touches the top.
  std::set<std::pair<size_t, size_t>> gaps_by_size_;  // Size and offset.
};

}  // namespace drover
