#include "backend/memory/extents.h"

namespace drover::backend {

size_t Extents::take(size_t bytes) {
  size_t offset = top_;
  if (const auto best_fit = gaps_by_size_.lower_bound({bytes, 0}); best_fit != gaps_by_size_.end()) {
    const size_t gap_bytes = best_fit->first;
    offset = best_fit->second;
    remove_gap(offset, gap_bytes);
    if (gap_bytes > bytes) add_gap(offset + bytes, gap_bytes - bytes);
  } else {
    top_ += bytes;
  }
  live_.emplace(offset, bytes);
  return offset;
}

size_t Extents::give_back(size_t offset) {
  const size_t bytes = live_.extract(offset).mapped();
  size_t begin = offset;
  size_t end = offset + bytes;
  if (const auto after = gaps_.find(end); after != gaps_.end()) {
    end += after->second;
    remove_gap(after->first, after->second);
  }
  if (auto before = gaps_.lower_bound(begin); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == begin) {
      begin = before->first;
      remove_gap(before->first, before->second);
    }
  }
  if (end == top_) {
    top_ = begin;
  } else {
    add_gap(begin, end - begin);
  }
  return bytes;
}

void Extents::add_gap(size_t offset, size_t bytes) {
  gaps_.emplace(offset, bytes);
  gaps_by_size_.emplace(bytes, offset);
}

void Extents::remove_gap(size_t offset, size_t bytes) {
  gaps_.erase(offset);
  gaps_by_size_.erase({bytes, offset});
}

}  // namespace drover::backend
